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
  private static final long RESYNC_MS = 300_000;

  private final YarnConfiguration conf;
  private final ObservedState observed;
  private final Launcher launcher;
  private final Map<Long, ContainerRequest> asked = new HashMap<>();
  private final Map<Long, Container> held = new HashMap<>();
  /** The latest call to each container's NodeManager. */
  private final Map<Long, CompletableFuture<Void>> starts = new HashMap<>();
  private final Map<Long, CompletableFuture<Void>> stops = new HashMap<>();
  /** Since when the ResourceManager, with no failed call in between, has left out each container that it lacks. */
  private final Map<Long, Long> missingSince = new HashMap<>();
  private AMRMClient<ContainerRequest> resourceManager;
  private long registeredAt;

  Containers(YarnConfiguration conf, ObservedState observed, Launcher launcher) {
    this.conf = conf;
    this.observed = observed;
    this.launcher = launcher;
  }

  boolean needsRegistration() {
    return registeredAt == 0 || asked.isEmpty() && System.currentTimeMillis() - registeredAt > RESYNC_MS;
  }

  /** After a failed call, what the ResourceManager has heard is unknown, and it may have restarted. */
  void fail() {
    registeredAt = 0;
    missingSince.clear();
  }

  void register(DesiredState desired) throws IOException, YarnException {
    if (resourceManager != null) {
      resourceManager.stop();
    }
    asked.clear();
    held.clear();
    track(desired);
    resourceManager = AMRMClient.createAMRMClient();
    resourceManager.init(conf);
    resourceManager.start();
    RegisterApplicationMasterResponse response = resourceManager.registerApplicationMaster("", -1, "");
    registeredAt = System.currentTimeMillis();
    observed.queue = response.getQueue();
    observed.maximum = amounts(response.getMaximumResourceCapability());
    response.getContainersFromPreviousAttempts().forEach(this::granted);

    // A restarted ResourceManager learns of containers only as their nodes report in.
    long expiry =
        conf.getLong(YarnConfiguration.RM_NM_EXPIRY_INTERVAL_MS, YarnConfiguration.DEFAULT_RM_NM_EXPIRY_INTERVAL_MS);
    observed.entries.forEach((id, entry) -> {
      if (!entry.isAllocated() || held.containsKey(id)) {
        missingSince.remove(id);
      } else if (registeredAt - missingSince.computeIfAbsent(id, unused -> registeredAt) > expiry) {
        entry.end(ContainerExitStatus.ABORTED, "the ResourceManager no longer knows the container");
      }
    });
  }

  void unregister(FinalApplicationStatus status, String why) throws IOException, YarnException {
    resourceManager.unregisterApplicationMaster(status, why, "");
  }

  /** One heartbeat. The desired state is read again afterwards, so that a late grant is never started. */
  void heartbeat(Main.Reader<DesiredState> reading) throws IOException, YarnException {
    List<ObservedState.Entry> fresh = ask(reading.get());
    AllocateResponse response;
    try {
      response = resourceManager.allocate(0);
    } catch (InvalidResourceRequestException refusal) {
      fresh.forEach(entry -> entry.end(ContainerExitStatus.INVALID, Main.message(refusal)));
      fail();
      return;
    }
    observed.lastHeartbeatAt = System.currentTimeMillis();
    if (response.getAMRMToken() != null) {
      observed.record(response.getAMRMToken());
    }
    observed.headroom = amounts(response.getAvailableResources());
    response.getContainersFromPreviousAttempts().forEach(this::granted);
    response.getAllocatedContainers().forEach(this::granted);
    response.getCompletedContainersStatuses().forEach(this::completed);

    DesiredState desired = reading.get();
    observed.entries.forEach((id, entry) -> {
      if (entry.isAllocated()) {
        reconcile(id, entry, desired.requests.get(id));
      }
    });
    // A withdrawal is forgotten only once the ResourceManager has heard it.
    observed.entries.keySet().removeIf(
        id -> !desired.requests.containsKey(id) && !observed.entries.get(id).isAllocated() && !asked.containsKey(id));
    for (Map<Long, ?> byId : Arrays.asList(held, starts, stops, missingSince)) {
      byId.keySet().retainAll(observed.entries.keySet());
    }
  }

  /** Gives each request an entry. A container with no entry is released. */
  private void track(DesiredState desired) {
    desired.requests.forEach((id, request) -> {
      observed.entries.computeIfAbsent(id, unused -> new ObservedState.Entry()).resources = request.resources;
    });
  }

  /** Sets each total, and returns the entries that this heartbeat asks for. */
  private List<ObservedState.Entry> ask(DesiredState desired) {
    track(desired);
    List<ObservedState.Entry> fresh = new ArrayList<>();
    observed.entries.forEach((id, entry) -> {
      if (entry.isPending() && !asked.containsKey(id)) {
        asked.put(id, request(id, entry, desired.label));
        resourceManager.addContainerRequest(asked.get(id));
        fresh.add(entry);
      }
      // A request that an earlier master asked for is added above only to be removed here, which sends its 0.
      if (asked.containsKey(id) && !(entry.isPending() && desired.requests.containsKey(id))) {
        resourceManager.removeContainerRequest(asked.remove(id));
      }
    });
    return fresh;
  }

  private void granted(Container container) {
    long id = container.getAllocationRequestId();
    String name = container.getId().toString();
    ObservedState.Entry entry = observed.entries.get(id);
    if (entry != null && entry.isPending()) {
      entry.container = name;
      entry.node = container.getNodeId().getHost();
    }
    if (entry != null && name.equals(entry.container)) {
      held.put(id, container);
    } else {
      resourceManager.releaseAssignedContainer(container.getId());
    }
  }

  private void completed(ContainerStatus status) {
    for (ObservedState.Entry entry : observed.entries.values()) {
      if (status.getContainerId().toString().equals(entry.container)) {
        entry.end(status.getExitStatus(), status.getDiagnostics());
      }
    }
  }

  /**
   * Starts or stops a container. The ResourceManager calls a released container complete at once, so one that runs
   * is stopped through its NodeManager, and is then complete only when its processes are gone.
   */
  private void reconcile(long id, ObservedState.Entry entry, DesiredState.Request request) {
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
      resourceManager.releaseAssignedContainer(ContainerId.fromString(entry.container));
    }
  }

  /** Gives a container back if a call to its NodeManager has failed. */
  private boolean failed(CompletableFuture<Void> call, ObservedState.Entry entry) {
    try {
      call.getNow(null);
      return false;
    } catch (CompletionException error) {
      entry.diagnostics = Main.message(error.getCause());
      resourceManager.releaseAssignedContainer(ContainerId.fromString(entry.container));
      return true;
    }
  }

  private static ContainerRequest request(long id, ObservedState.Entry entry, String label) {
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
