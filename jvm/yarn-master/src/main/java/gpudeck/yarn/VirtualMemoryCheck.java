package gpudeck.yarn;

import java.io.IOException;
import java.io.InputStream;
import java.net.HttpURLConnection;
import java.net.URI;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.security.authentication.client.AuthenticatedURL;
import org.apache.hadoop.security.authentication.client.AuthenticationException;
import org.apache.hadoop.util.VersionUtil;
import org.apache.hadoop.yarn.api.records.Container;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.exceptions.YarnException;

/** A NodeManager can kill a container for the address space that it maps, and CUDA maps tens of GiB as it starts. */
final class VirtualMemoryCheck {
  private static final long LEAST_MIB = 32 * 1024;
  private static final int TIMEOUT_MS = 5_000;
  /** From Hadoop 3.2 on, a node skips the check while this is true, as it is by default. */
  private static final String ENFORCED_BY_CGROUPS = "yarn.nodemanager.resource.memory.enforced";

  private VirtualMemoryCheck() {}

  /** Throws if the container has GPUs, and its node is known to allow it too little virtual memory for CUDA. */
  static void refuseIfTooLow(YarnConfiguration conf, Container container, DesiredState.Request request)
      throws YarnException {
    if (!request.resources.containsKey("yarn.io/gpu")) {
      return;
    }
    String site = (YarnConfiguration.useHttps(conf) ? "https://" : "http://") + container.getNodeHttpAddress();
    float ratio;
    try {
      ratio = enforcedRatio(site);
    } catch (IOException | AuthenticationException | RuntimeException error) {
      System.err.println("cannot read the settings of " + site + ": " + Main.message(error));
      return;
    }
    float limitMib = container.getResource().getMemorySize() * ratio;
    if (limitMib < LEAST_MIB) {
      throw new YarnException(container.getNodeId().getHost() + " would kill the container at " + (long) limitMib
          + " MiB of virtual memory, too little for CUDA; set " + YarnConfiguration.NM_VMEM_CHECK_ENABLED
          + "=false on the nodes, or executor.memory to " + (long) Math.ceil(LEAST_MIB / ratio / 1024) + "g or more");
    }
  }

  /** The virtual memory that a node allows for each MiB granted, by its own settings. Infinite if it doesn't check. */
  private static float enforcedRatio(String site) throws IOException, AuthenticationException {
    try (InputStream xml = get(site + "/conf", "application/xml")) {
      Configuration node = new Configuration(false);
      node.addResource(xml, true);
      boolean isSkipped = !node.getBoolean(YarnConfiguration.NM_VMEM_CHECK_ENABLED, false)
          || node.getBoolean(ENFORCED_BY_CGROUPS, true) && VersionUtil.compareVersions(version(site), "3.2.0") >= 0;
      return isSkipped
          ? Float.POSITIVE_INFINITY
          : node.getFloat(YarnConfiguration.NM_VMEM_PMEM_RATIO, YarnConfiguration.DEFAULT_NM_VMEM_PMEM_RATIO);
    }
  }

  private static String version(String site) throws IOException, AuthenticationException {
    try (InputStream json = get(site + "/ws/v1/node/info", "application/json")) {
      return Main.JSON.readTree(json).get("nodeInfo").get("nodeManagerVersion").asText();
    }
  }

  private static InputStream get(String url, String type) throws IOException, AuthenticationException {
    AuthenticatedURL web = new AuthenticatedURL(null, connection -> {
      connection.setConnectTimeout(TIMEOUT_MS);
      connection.setReadTimeout(TIMEOUT_MS);
      return connection;
    });
    HttpURLConnection connection = web.openConnection(URI.create(url).toURL(), new AuthenticatedURL.Token());
    connection.setRequestProperty("Accept", type);
    return connection.getInputStream();
  }
}
