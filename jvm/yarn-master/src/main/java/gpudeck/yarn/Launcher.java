package gpudeck.yarn;

import java.io.IOException;
import java.io.OutputStream;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.HashMap;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.io.DataOutputBuffer;
import org.apache.hadoop.security.Credentials;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.yarn.api.records.Container;
import org.apache.hadoop.yarn.api.records.ContainerLaunchContext;
import org.apache.hadoop.yarn.api.records.LocalResource;
import org.apache.hadoop.yarn.api.records.LocalResourceType;
import org.apache.hadoop.yarn.api.records.LocalResourceVisibility;
import org.apache.hadoop.yarn.api.records.URL;
import org.apache.hadoop.yarn.client.api.NMClient;
import org.apache.hadoop.yarn.client.util.YarnClientUtils;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.exceptions.YarnException;

/** The calls to NodeManagers, off the heartbeat's thread, and the files that they fetch. */
final class Launcher {
  private static final FsPermission OWNER_ONLY = new FsPermission((short) 0700);

  private final YarnConfiguration conf;
  private final FileSystem store;
  private final Path staging;
  private final NMClient nodes = NMClient.createNMClient();
  private final ExecutorService calls = Executors.newFixedThreadPool(16);
  private Map<String, LocalResource> staged;
  private long stagedVersion;

  Launcher(YarnConfiguration conf, DesiredState desired) throws IOException {
    this.conf = conf;
    Path parent = desired.staging == null ? FileSystem.get(conf).getHomeDirectory() : new Path(desired.staging);
    store = parent.getFileSystem(conf);
    staging = store.makeQualified(new Path(parent, "." + desired.name));
    nodes.cleanupRunningContainersOnStop(false);
    nodes.init(conf);
    nodes.start();
  }

  /** Succeeds too if the container is already started, by an earlier master or by a call whose answer was lost. */
  CompletableFuture<Void> start(Container container, DesiredState.Request request) {
    return call(() -> {
      try {
        VirtualMemoryCheck.refuseIfTooLow(conf, container, request);
        nodes.startContainer(container, ContainerLaunchContext.newInstance(
            stage(request.files), new HashMap<>(), request.command, null, tokens(), null));
      } catch (IOException | YarnException failure) {
        // A node refuses a second start as unauthorized, just as it does a bad token. Only the status tells which.
        if (!isOnItsNode(container)) {
          throw failure;
        }
      }
      return null;
    });
  }

  private boolean isOnItsNode(Container container) {
    try {
      nodes.getContainerStatus(container.getId(), container.getNodeId());
      return true;
    } catch (IOException | YarnException unknown) {
      return false;
    }
  }

  CompletableFuture<Void> stop(Container container) {
    return call(() -> {
      nodes.stopContainer(container.getId(), container.getNodeId());
      return null;
    });
  }

  synchronized void removeStaged() throws IOException {
    store.delete(staging, true);
  }

  private CompletableFuture<Void> call(Callable<?> work) {
    CompletableFuture<Void> result = new CompletableFuture<>();
    calls.execute(() -> {
      try {
        work.call();
        result.complete(null);
      } catch (Exception error) {
        result.completeExceptionally(error);
      }
    });
    return result;
  }

  /**
   * Copies the files to where nodes can fetch them, again if one has changed. Each copy has a folder of its own,
   * because a node refuses a file that changes while it is being fetched.
   */
  private synchronized Map<String, LocalResource> stage(Map<String, String> files) throws IOException {
    long version = 0;
    for (String file : files.values()) {
      version += Files.getLastModifiedTime(Paths.get(file)).toMillis();
    }
    if (staged == null || version != stagedVersion) {
      FileSystem.mkdirs(store, staging, OWNER_ONLY);
      Path folder = new Path(staging, UUID.randomUUID().toString());
      Map<String, LocalResource> resources = new HashMap<>();
      for (Map.Entry<String, String> file : files.entrySet()) {
        Path copy = new Path(folder, file.getKey());
        try (OutputStream to = FileSystem.create(store, copy, OWNER_ONLY)) {
          Files.copy(Paths.get(file.getValue()), to);
        }
        FileStatus status = store.getFileStatus(copy);
        resources.put(file.getKey(), LocalResource.newInstance(URL.fromPath(copy), LocalResourceType.FILE,
            LocalResourceVisibility.APPLICATION, status.getLen(), status.getModificationTime()));
      }
      staged = resources;
      stagedVersion = version;
    }
    return staged;
  }

  /** On a secure cluster, a node needs the user's delegation tokens to fetch the files. */
  private ByteBuffer tokens() throws IOException {
    Credentials credentials = new Credentials();
    if (UserGroupInformation.isSecurityEnabled()) {
      store.addDelegationTokens(YarnClientUtils.getRmPrincipal(conf), credentials);
    }
    try (DataOutputBuffer bytes = new DataOutputBuffer()) {
      credentials.writeTokenStorageToStream(bytes);
      return ByteBuffer.wrap(bytes.getData(), 0, bytes.getLength());
    }
  }
}
