package gpudeck.yarn;

import java.util.List;
import java.util.Map;

/** {@code wanted.json}: all that the core wants of YARN. Only the core writes it. */
final class Wanted {
  public String name;
  public String queue;
  public String label;
  public String staging;
  /** With no container left, the application ends once this file is so old. */
  public long patienceMs;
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
