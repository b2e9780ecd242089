package gpudeck.spark;

import java.util.AbstractMap.SimpleImmutableEntry;
import java.util.HashMap;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.spark.TaskContext;
import org.apache.spark.api.plugin.ExecutorPlugin;
import org.apache.spark.api.plugin.PluginContext;
import org.apache.spark.resource.ResourceInformation;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The executor's side: tells the driver which addresses each task was given.
 *
 * <p>A task's own thread only adds to a queue that takes no lock. Another thread does the sending.
 */
final class Reporter implements ExecutorPlugin {
  private static final Logger LOG = LoggerFactory.getLogger(Reporter.class);
  private static final int MOST_QUEUED = 10_000;
  private static final long SEND_EVERY_MS = 100;

  private final Queue<Map.Entry<Long, Map<String, ResourceInformation>>> started =
      new ConcurrentLinkedQueue<>();
  private final AtomicInteger queued = new AtomicInteger();
  private final ScheduledExecutorService sender = Daemons.pool("gpudeck-reporter", 1);

  @Override
  public void init(PluginContext context, Map<String, String> extraConf) {
    sender.scheduleWithFixedDelay(() -> send(context), SEND_EVERY_MS, SEND_EVERY_MS, TimeUnit.MILLISECONDS);
  }

  @Override
  public void onTaskStart() {
    TaskContext task = TaskContext.get();
    // Past the limit a task goes unreported, and its addresses show as unknown.
    if (task != null && queued.get() < MOST_QUEUED) {
      queued.incrementAndGet();
      started.add(new SimpleImmutableEntry<>(task.taskAttemptId(), task.resourcesJMap()));
    }
  }

  private void send(PluginContext context) {
    try {
      // Only JDK classes cross to the driver, whose RPC threads may not see this jar.
      HashMap<Long, String> batch = new HashMap<>();
      while (!started.isEmpty()) {
        Map.Entry<Long, Map<String, ResourceInformation>> task = started.remove();
        queued.decrementAndGet();
        batch.put(task.getKey(), Json.addresses(task.getValue()));
      }
      if (!batch.isEmpty()) {
        context.send(batch);
      }
    } catch (Exception | LinkageError error) {
      LOG.debug("could not report tasks' addresses", error);
    }
  }

  @Override
  public void shutdown() {
    sender.shutdownNow();
  }
}
