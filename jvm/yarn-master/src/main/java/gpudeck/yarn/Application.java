package gpudeck.yarn;

import java.io.IOException;
import java.security.PrivilegedAction;
import java.util.Collections;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.security.authorize.AuthorizationException;
import org.apache.hadoop.security.token.Token;
import org.apache.hadoop.yarn.api.records.ApplicationId;
import org.apache.hadoop.yarn.api.records.ApplicationReport;
import org.apache.hadoop.yarn.api.records.ApplicationSubmissionContext;
import org.apache.hadoop.yarn.api.records.ContainerExitStatus;
import org.apache.hadoop.yarn.api.records.ContainerLaunchContext;
import org.apache.hadoop.yarn.api.records.FinalApplicationStatus;
import org.apache.hadoop.yarn.client.ClientRMProxy;
import org.apache.hadoop.yarn.client.api.YarnClient;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.exceptions.ApplicationNotFoundException;
import org.apache.hadoop.yarn.exceptions.YarnException;
import org.apache.hadoop.yarn.security.AMRMTokenIdentifier;
import org.apache.hadoop.yarn.util.Records;

/** The YARN application: submitted once, attached to as often as needed, and ended. */
final class Application {
  private final YarnConfiguration conf;
  private final ObservedState observed;
  private final Main.Saver save;
  private YarnClient client;
  private Launcher launcher;
  private Containers containers;

  Application(YarnConfiguration conf, ObservedState observed, Main.Saver save) {
    this.conf = conf;
    this.observed = observed;
    this.save = save;
  }

  /**
   * Registers with the recorded application, or a new one if there is none. Null if the application has ended.
   * Registering takes only the master's token. The application's report takes the user's Kerberos ticket, which may
   * have expired, so the report is read only when there is no token or registering has failed.
   */
  Containers attach(DesiredState desired) throws IOException, YarnException, InterruptedException {
    if (observed.application == null && desired.close) {
      return null;
    }
    if (launcher == null) {
      launcher = new Launcher(conf, desired);
    }
    if (observed.application == null) {
      submit(desired);
    }
    if (observed.token == null && !isAlive()) {
      return null;
    }
    try {
      register(desired);
    } catch (IOException | YarnException failure) {
      if (!isAlive()) {
        return null;
      }
      throw failure;
    }
    return containers;
  }

  private void register(DesiredState desired) throws IOException, YarnException {
    Token<AMRMTokenIdentifier> token = new Token<>();
    token.decodeFromUrlString(observed.token);
    token.setService(ClientRMProxy.getAMRMTokenService(conf));
    UserGroupInformation.getCurrentUser().addToken(token);
    if (containers == null) {
      containers = new Containers(conf, observed, launcher);
    }
    containers.register(desired);
  }

  private YarnClient client() throws IOException {
    if (client != null) {
      return client;
    }
    UserGroupInformation submitter = submitter();
    try {
      // Starting makes a first call, for the resource types.
      client = submitter.doAs((PrivilegedAction<YarnClient>) () -> {
        YarnClient started = YarnClient.createYarnClient();
        started.init(conf);
        started.start();
        return started;
      });
    } catch (RuntimeException failure) {
      if (!(failure.getCause() instanceof AuthorizationException) || submitter.getRealUser() == null) {
        throw failure;
      }
      String key = "hadoop.proxyuser." + submitter.getUserName();
      throw new IOException(Main.message(failure.getCause()) + "; with Kerberos, the ResourceManager needs " + key
          + ".users=" + submitter.getUserName() + ", and this host in " + key + ".hosts", failure);
    }
    return client;
  }

  /**
   * The ResourceManager gives a master's token only to a caller whose whole name is the application's user, which is a
   * short name. So a Kerberos principal has to act as its own short name.
   */
  private static UserGroupInformation submitter() throws IOException {
    UserGroupInformation user = UserGroupInformation.getCurrentUser();
    String shortName = user.getShortUserName();
    return user.getUserName().equals(shortName) ? user : UserGroupInformation.createProxyUser(shortName, user);
  }

  void finish(String why) throws IOException, YarnException {
    containers.unregister(FinalApplicationStatus.SUCCEEDED, why);
    ended("ended: " + why);
  }

  private void submit(DesiredState desired) throws IOException, YarnException {
    ApplicationSubmissionContext context = client().createApplication().getApplicationSubmissionContext();
    context.setApplicationName(desired.name);
    context.setApplicationType("gpudeck");
    context.setApplicationTags(Collections.singleton(desired.name));
    context.setQueue(desired.queue);
    context.setAMContainerSpec(Records.newRecord(ContainerLaunchContext.class));
    // Together, these let a master register again and find its containers.
    context.setUnmanagedAM(true);
    context.setKeepContainersAcrossApplicationAttempts(true);
    // Recorded first, so that no crash leaves an application that nobody knows of.
    observed.application = context.getApplicationId().toString();
    observed.token = null;
    save.run();
    try {
      client().submitApplication(context);
    } catch (YarnException refusal) {
      observed.application = null;
      throw refusal;
    }
  }

  /** Reads the application's report. If the application is alive, its token has been saved. */
  private boolean isAlive() throws IOException, YarnException, InterruptedException {
    ApplicationId id = ApplicationId.fromString(observed.application);
    for (int tries = 0; ; tries++) {
      ApplicationReport report;
      try {
        report = client().getApplicationReport(id);
      } catch (ApplicationNotFoundException unknown) {
        ended("is no longer known to the ResourceManager");
        return false;
      }
      if (report.getFinalApplicationStatus() != FinalApplicationStatus.UNDEFINED) {
        ended("is " + report.getFinalApplicationStatus() + ": " + report.getDiagnostics());
        return false;
      }
      if (report.getAMRMToken() != null) {
        observed.record(report.getAMRMToken());
      }
      if (observed.token != null) {
        save.run();
        return true;
      }
      if (tries == 50) {
        throw new IOException(id + " is " + report.getYarnApplicationState() + ": " + report.getDiagnostics());
      }
      Thread.sleep(100);
    }
  }

  private void ended(String how) throws IOException {
    String cause = observed.application + " " + how;
    observed.entries.values().forEach(entry -> entry.end(ContainerExitStatus.ABORTED, cause));
    observed.application = null;
    observed.token = null;
    launcher.removeStaged();
  }
}
