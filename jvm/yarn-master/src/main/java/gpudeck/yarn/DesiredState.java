package gpudeck.yarn;

import com.fasterxml.jackson.annotation.JsonProperty;
import java.util.List;
import java.util.Map;

/** {@code wanted.json}: all that the core wants of YARN. Only the core writes the file. */
final class DesiredState {
  public String name;
  public String queue;
  public String label;
  public String staging;
  /** With no container left, the application ends once this file is so old. */
  @JsonProperty("patienceMs")
  public long idleTimeoutMs;
  public boolean close;
  /** By allocation request id. */
  public Map<Long, Request> requests;

  static final class Request {
    public Map<String, Long> resources;
    /** Local files that the container gets, by their names there. */
    public Map<String, String> files;
    public List<String> command;
  }
}
