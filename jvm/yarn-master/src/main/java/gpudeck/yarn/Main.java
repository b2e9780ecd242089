package gpudeck.yarn;

import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.Paths;
import java.nio.file.StandardCopyOption;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.exceptions.YarnException;

/**
 * An unmanaged ApplicationMaster that decides nothing. Each round it makes YARN match {@code wanted.json} and writes
 * what it saw to {@code seen.json}. It outlives the core, and exits when its application ends.
 */
public final class Main {
  private static final long HEARTBEAT_MS = 500;
  /** How long to keep trying when both the core and the ResourceManager are away. */
  private static final long GIVE_UP_MS = 3_600_000;
  static final ObjectMapper JSON =
      new ObjectMapper().disable(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES);

  private final Path desiredFile;
  private final Path observedFile;
  private final ObservedState observed;

  private Main(Path folder) throws IOException {
    desiredFile = folder.resolve("wanted.json");
    observedFile = folder.resolve("seen.json");
    observed =
        Files.exists(observedFile) ? JSON.readValue(observedFile.toFile(), ObservedState.class) : new ObservedState();
  }

  /** The one argument is the folder of the two files. */
  public static void main(String[] args) {
    try {
      new Main(Paths.get(args[0])).serve();
    } catch (Exception | LinkageError error) {
      error.printStackTrace();
      System.err.println(error);
      System.exit(1);
    }
    // Hadoop leaves threads running.
    System.exit(0);
  }

  private void serve() throws IOException, InterruptedException {
    Application application = new Application(configuration(), observed, this::save);
    Containers containers = null;
    do {
      long untouched = System.currentTimeMillis() - Files.getLastModifiedTime(desiredFile).toMillis();
      DesiredState desired = desired();
      try {
        if (containers == null || containers.needsRegistration()) {
          containers = application.attach(desired);
        }
        if (containers != null) {
          containers.heartbeat(this::desired);
          if (desired.close) {
            application.finish("the gpudeck core stopped");
          } else if (untouched > desired.idleTimeoutMs && !observed.hasContainers()) {
            application.finish("the gpudeck core was idle or away");
          }
        }
        observed.error = null;
      } catch (IOException | YarnException | RuntimeException error) {
        String message = message(error);
        if (!message.equals(observed.error)) {
          error.printStackTrace();
        }
        observed.error = message;
        if (containers != null) {
          containers.fail();
        }
      }
      try {
        save();
      } catch (IOException error) {
        // A full disk must not stop the heartbeats that keep the containers alive.
        System.err.println(error);
      }
      if (observed.error != null && untouched > GIVE_UP_MS) {
        return;
      }
      Thread.sleep(HEARTBEAT_MS);
    } while (observed.application != null);
  }

  private DesiredState desired() throws IOException {
    return JSON.readValue(desiredFile.toFile(), DesiredState.class);
  }

  private void save() throws IOException {
    Path draft = observedFile.resolveSibling("seen.draft");
    JSON.writeValue(draft.toFile(), observed);
    Files.move(draft, observedFile, StandardCopyOption.ATOMIC_MOVE);
  }

  /** An error's message on one line, without the server's stack trace that Hadoop's remote errors carry. */
  static String message(Throwable error) {
    String whole = error.getMessage() == null ? error.toString() : error.getMessage();
    return whole.split("\n\tat ", 2)[0].trim().replaceAll("\\s*\n\\s*", " ");
  }

  /** The user's own configuration, but that a call gives up in seconds: the next round tries again. */
  private static YarnConfiguration configuration() {
    YarnConfiguration conf = new YarnConfiguration();
    conf.setBoolean(YarnConfiguration.YARN_CLIENT_LOAD_RESOURCETYPES_FROM_SERVER, true);
    conf.setLong(YarnConfiguration.RESOURCEMANAGER_CONNECT_MAX_WAIT_MS, 5_000);
    conf.setLong(YarnConfiguration.RESOURCEMANAGER_CONNECT_RETRY_INTERVAL_MS, 1_000);
    conf.setLong(YarnConfiguration.CLIENT_NM_CONNECT_MAX_WAIT_MS, 30_000);
    conf.setLong(YarnConfiguration.CLIENT_NM_CONNECT_RETRY_INTERVAL_MS, 2_000);
    conf.setLong(YarnConfiguration.YARN_CLIENT_APPLICATION_CLIENT_PROTOCOL_POLL_TIMEOUT_MS, 60_000);
    conf.setInt("ipc.client.connect.max.retries", 0);
    conf.setInt("ipc.client.connect.max.retries.on.timeouts", 0);
    conf.setInt("ipc.client.rpc-timeout.ms", 60_000);
    return conf;
  }

  interface Reader<T> {
    T get() throws IOException;
  }

  interface Saver {
    void run() throws IOException;
  }
}
