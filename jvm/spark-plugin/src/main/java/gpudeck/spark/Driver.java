package gpudeck.spark;

import java.io.IOException;
import java.net.InetSocketAddress;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.InvalidPathException;
import java.nio.file.Paths;
import java.util.Collections;
import java.util.Map;
import org.apache.spark.SparkConf;
import org.apache.spark.SparkContext;
import org.apache.spark.api.plugin.DriverPlugin;
import org.apache.spark.api.plugin.PluginContext;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** The driver's side: reads the settings, collects executors' reports and runs the server. No fault here stops Spark. */
final class Driver implements DriverPlugin {
  private static final Logger LOG = LoggerFactory.getLogger(Driver.class);
  private static final String HOST = "spark.gpudeck.host";
  private static final String PORT = "spark.gpudeck.port";
  private static final String TOKEN_FILE = "spark.gpudeck.tokenFile";
  /** Set by the plugin. The console finds it among the application's settings. */
  private static final String URL = "spark.gpudeck.url";
  private static final int SHORTEST_TOKEN = 16;

  private final Holdings holdings = new Holdings();
  private SparkContext spark;
  private Server server;

  @Override
  public Map<String, String> init(SparkContext context, PluginContext plugin) {
    spark = context;
    SparkConf conf = context.conf();
    try {
      conf.remove(URL);
      server = new Server(new InetSocketAddress(conf.get(HOST, "127.0.0.1"), conf.getInt(PORT, 0)), holdings);
      readToken(conf.get(TOKEN_FILE, ""));
      conf.set(URL, server.url());
      LOG.info("gpudeck's plugin listens on {}", server.url());
    } catch (Exception | LinkageError error) {
      LOG.warn("gpudeck's plugin is off; check {} and {}", HOST, PORT, error);
    }
    return Collections.emptyMap();
  }

  /** The token comes from a file because every setting is shown in the UI and written to the event log. */
  private void readToken(String file) {
    if (file.isEmpty()) {
      server.lock("the application takes no changes; start it with " + TOKEN_FILE);
      return;
    }
    try {
      String token = new String(Files.readAllBytes(Paths.get(file)), StandardCharsets.UTF_8).replace("\ufeff", "").trim();
      if (token.length() >= SHORTEST_TOKEN && token.chars().allMatch(c -> c > ' ' && c <= '~')) {
        server.unlockWith(token);
      } else {
        server.lock(TOKEN_FILE + " must hold one token of at least " + SHORTEST_TOKEN + " ASCII characters");
      }
    } catch (IOException | InvalidPathException error) {
      // The message would repeat the setting, and a user may have put the token itself there.
      server.lock("the driver cannot read " + TOKEN_FILE + " (" + error.getClass().getSimpleName() + ")");
    }
  }

  /** The first call at which the scheduler exists. */
  @Override
  public void registerMetrics(String applicationId, PluginContext plugin) {
    if (server == null) {
      return;
    }
    try {
      server.start(applicationId, Json.addresses(plugin.resources()), new Controls(new Internals(spark)));
    } catch (Exception | LinkageError error) {
      LOG.warn("gpudeck's plugin is off", error);
    }
  }

  @Override
  public Object receive(Object message) {
    if (message instanceof Map) {
      ((Map<?, ?>) message).forEach((task, addresses) -> holdings.add((Long) task, (String) addresses));
    }
    return null;
  }

  @Override
  public void shutdown() {
    if (server != null) {
      server.stop();
    }
  }
}
