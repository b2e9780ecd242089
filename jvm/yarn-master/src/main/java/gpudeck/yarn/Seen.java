package gpudeck.yarn;

import java.io.IOException;
import java.util.Map;
import java.util.TreeMap;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.yarn.api.records.Token;
import org.apache.hadoop.yarn.util.ConverterUtils;

/** {@code seen.json}: what YARN has said. The core reads it, and so does the next master. */
final class Seen {
  /** Null once it has ended. */
  public String application;
  /** The master's token, which the ResourceManager hands out only until a master has registered. */
  public String token;
  public String queue;
  /** When the ResourceManager last answered. */
  public long heardAt;
  /** Why the last round failed. */
  public String trouble;
  public Map<String, Long> maximum = new TreeMap<>();
  public Map<String, Long> headroom = new TreeMap<>();
  public Map<Long, Entry> entries = new TreeMap<>();

  void record(Token given) throws IOException {
    token = ConverterUtils.convertFromYarn(given, (Text) null).encodeToUrlString();
  }

  /** One request, and then its container. */
  static final class Entry {
    public Map<String, Long> resources;
    public String container;
    public String node;
    public boolean launched;
    /** Since when the ResourceManager has not listed the container. */
    public Long missingSince;
    public Long endedAt;
    public Integer exit;
    public String diagnostics;

    boolean waits() {
      return container == null && endedAt == null;
    }

    boolean holds() {
      return container != null && endedAt == null;
    }

    /** The first cause given is the one that is kept. */
    void end(int status, String cause) {
      if (endedAt == null) {
        endedAt = System.currentTimeMillis();
        exit = container == null ? null : status;
        diagnostics = diagnostics == null ? cause : diagnostics;
      }
    }
  }
}
