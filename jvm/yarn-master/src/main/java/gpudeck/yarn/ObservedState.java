package gpudeck.yarn;

import com.fasterxml.jackson.annotation.JsonProperty;
import java.io.IOException;
import java.util.Map;
import java.util.TreeMap;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.yarn.api.records.Token;
import org.apache.hadoop.yarn.util.ConverterUtils;

/** {@code seen.json}: what YARN has said. The core reads it, and so does the next master. */
final class ObservedState {
  /** Null once the application has ended. */
  public String application;
  /** The master's token, which the ResourceManager hands out only until a master has registered. */
  public String token;
  public String queue;
  /** When the ResourceManager last answered. */
  @JsonProperty("heardAt")
  public long lastHeartbeatAt;
  /** Why the last round failed. */
  @JsonProperty("trouble")
  public String error;
  public Map<String, Long> maximum = new TreeMap<>();
  public Map<String, Long> headroom = new TreeMap<>();
  public Map<Long, Entry> entries = new TreeMap<>();

  void record(Token given) throws IOException {
    token = ConverterUtils.convertFromYarn(given, (Text) null).encodeToUrlString();
  }

  boolean hasContainers() {
    return entries.values().stream().anyMatch(Entry::isAllocated);
  }

  /** One request, and then its container. */
  static final class Entry {
    public Map<String, Long> resources;
    public String container;
    public String node;
    /** Saved up to a round after the start, so false doesn't mean that nothing runs. */
    public boolean launched;
    public Long endedAt;
    public Integer exit;
    public String diagnostics;

    boolean isPending() {
      return container == null && endedAt == null;
    }

    boolean isAllocated() {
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
