package gpudeck.spark;

import java.util.HashMap;
import java.util.Map;

/** The addresses of the latest tasks, in the order reported, so that a viewer can ask for only what is new. */
final class Holdings {
  private static final int KEPT = 100_000;

  private final long[] tasks = new long[KEPT];
  private final String[] addresses = new String[KEPT];
  private long reported;

  synchronized void add(long task, String json) {
    int place = (int) (reported++ % KEPT);
    tasks[place] = task;
    addresses[place] = json.intern();
  }

  /** How many tasks have ever been reported. */
  synchronized long cursor() {
    return reported;
  }

  /** JSON by task id, for the reports that followed {@code cursor} and are still kept. */
  synchronized Map<Long, String> after(long cursor) {
    Map<Long, String> found = new HashMap<>();
    for (long number = Math.max(cursor, Math.max(0, reported - KEPT)); number < reported; number++) {
      found.put(tasks[(int) (number % KEPT)], addresses[(int) (number % KEPT)]);
    }
    return found;
  }
}
