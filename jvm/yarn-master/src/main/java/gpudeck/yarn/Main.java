package gpudeck.yarn;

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
  private static final long BEAT_MS = 500;
  /** How long to keep trying when both the core and the ResourceManager are away. */
  private static final long FORSAKEN_MS = 3_600_000;
  private static final ObjectMapper JSON = new ObjectMapper();

  private final Path wantedFile;
  private final Path seenFile;
  private final Seen seen;

  private Main(Path folder) throws IOException {
    wantedFile = folder.resolve("wanted.json");
    seenFile = folder.resolve("seen.json");
    seen = Files.exists(seenFile) ? JSON.readValue(seenFile.toFile(), Seen.class) : new Seen();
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
    Application application = new Application(configuration(), seen, this::save);
    Containers containers = null;
    do {
      long untouched = System.currentTimeMillis() - Files.getLastModifiedTime(wantedFile).toMillis();
      Wanted wanted = wanted();
      try {
        if (containers == null || containers.isDueForRecount()) {
          containers = application.attach(wanted);
        }
        if (containers != null) {
          containers.beat(this::wanted);
          if (wanted.close) {
            application.finish("the gpudeck core stopped");
          } else if (untouched > wanted.patienceMs && seen.entries.values().stream().noneMatch(Seen.Entry::holds)) {
            application.finish("the gpudeck core was idle or away");
          }
        }
        seen.trouble = null;
      } catch (IOException | YarnException | RuntimeException error) {
        String trouble = firstLine(error);
        if (!trouble.equals(seen.trouble)) {
          error.printStackTrace();
        }
        seen.trouble = trouble;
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
      if (seen.trouble != null && untouched > FORSAKEN_MS) {
        return;
      }
      Thread.sleep(BEAT_MS);
    } while (seen.application != null);
  }

  private Wanted wanted() throws IOException {
    return JSON.readValue(wantedFile.toFile(), Wanted.class);
  }

  private void save() throws IOException {
    Path draft = seenFile.resolveSibling("seen.draft");
    JSON.writeValue(draft.toFile(), seen);
    Files.move(draft, seenFile, StandardCopyOption.ATOMIC_MOVE);
  }

  /** Hadoop's remote errors carry the server's stack trace in their message. */
  static String firstLine(Throwable error) {
    return (error.getMessage() == null ? error.toString() : error.getMessage()).split("\n", 2)[0];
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

  interface Reading<T> {
    T get() throws IOException;
  }

  interface Saving {
    void run() throws IOException;
  }
}
