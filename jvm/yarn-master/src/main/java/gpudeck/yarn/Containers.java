package gpudeck.yarn;

import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import org.apache.hadoop.yarn.api.protocolrecords.AllocateResponse;
import org.apache.hadoop.yarn.api.protocolrecords.RegisterApplicationMasterResponse;
import org.apache.hadoop.yarn.api.records.Container;
import org.apache.hadoop.yarn.api.records.ContainerExitStatus;
import org.apache.hadoop.yarn.api.records.ContainerId;
import org.apache.hadoop.yarn.api.records.ContainerStatus;
import org.apache.hadoop.yarn.api.records.FinalApplicationStatus;
import org.apache.hadoop.yarn.api.records.Priority;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.api.records.ResourceInformation;
import org.apache.hadoop.yarn.client.api.AMRMClient;
import org.apache.hadoop.yarn.client.api.AMRMClient.ContainerRequest;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.exceptions.InvalidResourceRequestException;
import org.apache.hadoop.yarn.exceptions.YarnException;

/**
 * The conversation with the ResourceManager. A request's id is its allocation request id, whose total is 1 or 0, so
 * saying it again after a failure can't add to it.
 */
final class Containers {
  /** A ResourceManager that restarts tells nobody of the containers that it has forgotten. */
  private static final long RECOUNT_MS = 300_000;

  private final YarnConfiguration conf;
  private final Seen seen;
  private final Launcher launcher;
  private final Map<Long, ContainerRequest> asked = new HashMap<>();
  private final Map<Long, Container> held = new HashMap<>();
  /** The latest call to each container's NodeManager. */
  private final Map<Long, CompletableFuture<Void>> starts = new HashMap<>();
  private final Map<Long, CompletableFuture<Void>> stops = new HashMap<>();
  private AMRMClient<ContainerRequest> manager;
  private long registeredAt;

  Containers(YarnConfiguration conf, Seen seen, Launcher launcher) {
    this.conf = conf;
    this.seen = seen;
    this.launcher = launcher;
  }

  boolean isDueForRecount() {
    return registeredAt == 0 || asked.isEmpty() && System.currentTimeMillis() - registeredAt > RECOUNT_MS;
  }

  /** After a failed call, what the ResourceManager has heard is unknown. */
  void fail() {
    registeredAt = 0;
  }

  void register() throws IOException, YarnException {
    if (manager != null) {
      manager.stop();
    }
    asked.clear();
    held.clear();
    manager = AMRMClient.createAMRMClient();
    manager.init(conf);
    manager.start();
    RegisterApplicationMasterResponse response = manager.registerApplicationMaster("", -1, "");
    registeredAt = System.currentTimeMillis();
    seen.queue = response.getQueue();
    seen.maximum = amounts(response.getMaximumResourceCapability());
    response.getContainersFromPreviousAttempts().forEach(this::granted);

    // A restarted ResourceManager learns of containers only as their nodes report in.
    long expiry =
        conf.getLong(YarnConfiguration.RM_NM_EXPIRY_INTERVAL_MS, YarnConfiguration.DEFAULT_RM_NM_EXPIRY_INTERVAL_MS);
    seen.entries.forEach((id, entry) -> {
      if (!entry.holds() || held.containsKey(id)) {
        entry.missingSince = null;
      } else if (entry.missingSince == null) {
        entry.missingSince = registeredAt;
      } else if (registeredAt - entry.missingSince > expiry) {
        entry.end(ContainerExitStatus.ABORTED, "the ResourceManager no longer knows the container");
      }
    });
  }

  void unregister(FinalApplicationStatus status, String why) throws IOException, YarnException {
    manager.unregisterApplicationMaster(status, why, "");
  }

  /** One heartbeat. What is wanted is read again after it, so that a late grant is never started. */
  void beat(Main.Reading<Wanted> reading) throws IOException, YarnException {
    List<Seen.Entry> fresh = ask(reading.get());
    AllocateResponse response;
    try {
      response = manager.allocate(0);
    } catch (InvalidResourceRequestException refusal) {
      fresh.forEach(entry -> entry.end(ContainerExitStatus.INVALID, Main.firstLine(refusal)));
      fail();
      return;
    }
    seen.heardAt = System.currentTimeMillis();
    if (response.getAMRMToken() != null) {
      seen.record(response.getAMRMToken());
    }
    seen.headroom = amounts(response.getAvailableResources());
    response.getContainersFromPreviousAttempts().forEach(this::granted);
    response.getAllocatedContainers().forEach(this::granted);
    response.getCompletedContainersStatuses().forEach(this::completed);

    Wanted wanted = reading.get();
    seen.entries.forEach((id, entry) -> {
      if (entry.holds()) {
        tend(id, entry, wanted.requests.get(id));
      }
    });
    // A withdrawal is forgotten only once the ResourceManager has heard it.
    seen.entries.entrySet().removeIf(
        it -> !wanted.requests.containsKey(it.getKey()) && !it.getValue().holds() && !asked.containsKey(it.getKey()));
    for (Map<Long, ?> byId : Arrays.asList(held, starts, stops)) {
      byId.keySet().retainAll(seen.entries.keySet());
    }
  }

  /** Sets each total, and returns the entries that this heartbeat asks for. */
  private List<Seen.Entry> ask(Wanted wanted) {
    wanted.requests.forEach((id, request) -> {
      seen.entries.computeIfAbsent(id, unused -> new Seen.Entry()).resources = request.resources;
    });
    List<Seen.Entry> fresh = new ArrayList<>();
    seen.entries.forEach((id, entry) -> {
      if (entry.waits() && !asked.containsKey(id)) {
        asked.put(id, request(id, entry, wanted.label));
        manager.addContainerRequest(asked.get(id));
        fresh.add(entry);
      }
      // One that an earlier master asked for is added above only to be taken away here, which sends its 0.
      if (asked.containsKey(id) && !(entry.waits() && wanted.requests.containsKey(id))) {
        manager.removeContainerRequest(asked.remove(id));
      }
    });
    return fresh;
  }

  private void granted(Container container) {
    long id = container.getAllocationRequestId();
    String name = container.getId().toString();
    Seen.Entry entry = seen.entries.get(id);
    if (entry != null && entry.waits()) {
      entry.container = name;
      entry.node = container.getNodeId().getHost();
    }
    if (entry != null && name.equals(entry.container)) {
      held.put(id, container);
    } else {
      manager.releaseAssignedContainer(container.getId());
    }
  }

  private void completed(ContainerStatus status) {
    for (Seen.Entry entry : seen.entries.values()) {
      if (status.getContainerId().toString().equals(entry.container)) {
        entry.end(status.getExitStatus(), status.getDiagnostics());
      }
    }
  }

  /**
   * Starts or stops a container. The ResourceManager calls a released container complete at once, so one that runs
   * is stopped through its NodeManager, and is then complete only when its processes are gone.
   */
  private void tend(long id, Seen.Entry entry, Wanted.Request request) {
    Container container = held.get(id);
    CompletableFuture<Void> start = starts.get(id);
    if (start != null && !start.isDone()) {
      return;
    }
    if (start != null && !failed(start, entry)) {
      entry.launched = true;
    }
    if (request != null) {
      // A container's token comes with the heartbeat that grants it, which may be the next one.
      if (!entry.launched && start == null && container != null && container.getContainerToken() != null) {
        starts.put(id, launcher.start(container, request));
      }
    } else if (entry.launched && container != null) {
      failed(stops.computeIfAbsent(id, unused -> launcher.stop(container)), entry);
    } else {
      manager.releaseAssignedContainer(ContainerId.fromString(entry.container));
    }
  }

  /** Gives a container back if a call to its NodeManager has failed. */
  private boolean failed(CompletableFuture<Void> call, Seen.Entry entry) {
    try {
      call.getNow(null);
      return false;
    } catch (CompletionException error) {
      entry.diagnostics = Main.firstLine(error.getCause());
      manager.releaseAssignedContainer(ContainerId.fromString(entry.container));
      return true;
    }
  }

  private static ContainerRequest request(long id, Seen.Entry entry, String label) {
    Resource size = Resource.newInstance(0, 0);
    entry.resources.forEach(size::setResourceValue);
    return ContainerRequest.newBuilder()
        .capability(size)
        .priority(Priority.newInstance(1))
        .allocationRequestId(id)
        .nodeLabelsExpression(label)
        .build();
  }

  private static Map<String, Long> amounts(Resource resource) {
    Map<String, Long> amounts = new TreeMap<>();
    for (ResourceInformation each : resource.getResources()) {
      amounts.put(each.getName(), each.getValue());
    }
    return amounts;
  }
}
