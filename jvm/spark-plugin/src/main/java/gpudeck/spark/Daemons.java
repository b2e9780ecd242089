package gpudeck.spark;

import java.util.concurrent.Executors;
import java.util.concurrent.ScheduledExecutorService;

/** Threads that never keep Spark's JVM from exiting. */
final class Daemons {
  private Daemons() {}

  static ScheduledExecutorService pool(String name, int threads) {
    return Executors.newScheduledThreadPool(threads, work -> {
      Thread thread = new Thread(work, name);
      thread.setDaemon(true);
      return thread;
    });
  }
}
