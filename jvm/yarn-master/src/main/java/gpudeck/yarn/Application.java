package gpudeck.yarn;

import java.io.IOException;
import java.util.Collections;
import org.apache.hadoop.security.UserGroupInformation;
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
  private final Seen seen;
  private final Main.Saving save;
  private YarnClient yarn;
  private Launcher launcher;
  private Containers containers;

  Application(YarnConfiguration conf, Seen seen, Main.Saving save) {
    this.conf = conf;
    this.seen = seen;
    this.save = save;
  }

  /** Registers with the recorded application, or a new one if there is none. Null if it has ended. */
  Containers attach(Wanted wanted) throws IOException, YarnException, InterruptedException {
    if (seen.application == null && wanted.close) {
      return null;
    }
    if (yarn == null) {
      YarnClient client = YarnClient.createYarnClient();
      client.init(conf);
      client.start();
      yarn = client;
    }
    if (launcher == null) {
      launcher = new Launcher(conf, wanted);
    }
    if (seen.application == null) {
      submit(wanted);
    }
    if (!isAlive()) {
      return null;
    }
    save.run();
    Token<AMRMTokenIdentifier> token = new Token<>();
    token.decodeFromUrlString(seen.token);
    token.setService(ClientRMProxy.getAMRMTokenService(conf));
    UserGroupInformation.getCurrentUser().addToken(token);
    if (containers == null) {
      containers = new Containers(conf, seen, launcher);
    }
    containers.register();
    return containers;
  }

  void finish(String why) throws IOException, YarnException {
    containers.unregister(FinalApplicationStatus.SUCCEEDED, why);
    ended("ended: " + why);
  }

  private void submit(Wanted wanted) throws IOException, YarnException {
    ApplicationSubmissionContext context = yarn.createApplication().getApplicationSubmissionContext();
    context.setApplicationName(wanted.name);
    context.setApplicationType("gpudeck");
    context.setApplicationTags(Collections.singleton(wanted.name));
    context.setQueue(wanted.queue);
    context.setAMContainerSpec(Records.newRecord(ContainerLaunchContext.class));
    // Together, these let a master register again and find its containers.
    context.setUnmanagedAM(true);
    context.setKeepContainersAcrossApplicationAttempts(true);
    // Recorded first, so that no crash leaves an application that nobody knows of.
    seen.application = context.getApplicationId().toString();
    seen.token = null;
    save.run();
    try {
      yarn.submitApplication(context);
    } catch (YarnException refusal) {
      seen.application = null;
      throw refusal;
    }
  }

  /** If it is, its token has been recorded. */
  private boolean isAlive() throws IOException, YarnException, InterruptedException {
    ApplicationId id = ApplicationId.fromString(seen.application);
    for (int tries = 0; ; tries++) {
      ApplicationReport report;
      try {
        report = yarn.getApplicationReport(id);
      } catch (ApplicationNotFoundException unknown) {
        ended("is no longer known to the ResourceManager");
        return false;
      }
      if (report.getFinalApplicationStatus() != FinalApplicationStatus.UNDEFINED) {
        ended("is " + report.getFinalApplicationStatus() + ": " + report.getDiagnostics());
        return false;
      }
      if (report.getAMRMToken() != null) {
        seen.record(report.getAMRMToken());
      }
      if (seen.token != null) {
        return true;
      }
      if (tries == 50) {
        throw new IOException(id + " is " + report.getYarnApplicationState() + ": " + report.getDiagnostics());
      }
      Thread.sleep(100);
    }
  }

  private void ended(String how) throws IOException {
    String cause = seen.application + " " + how;
    seen.entries.values().forEach(entry -> entry.end(ContainerExitStatus.ABORTED, cause));
    seen.application = null;
    seen.token = null;
    launcher.removeStaged();
  }
}
