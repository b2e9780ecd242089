package gpudeck.spark;

import java.util.ArrayList;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.concurrent.TimeUnit;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * What requesting and killing executors mean. Each change works out a new total and sends that, because
 * Spark's relative calls count from a target that starts out unset.
 *
 * <p>Dynamic allocation would overwrite a raised target within 100 ms. So its minimum is raised too, until the
 * executors have come or ten minutes have passed.
 */
final class Controls {
  static final int MOST_EXECUTORS = 100_000;
  private static final Logger LOG = LoggerFactory.getLogger(Controls.class);
  private static final long FLOOR_MINUTES = 10;

  private final Internals spark;
  private final String unavailable;
  private int ownMinimum;
  /** The raised minimum, or 0 while the application's own holds. */
  private int floor;
  private long floorSince;

  Controls(Internals spark) {
    this.spark = spark;
    String reason = null;
    try {
      if (spark.hasExecutors()) {
        spark.target();
        ownMinimum = spark.isDynamic() ? spark.minimum() : 0;
      } else {
        reason = "the application runs in local mode, which has no executors";
      }
    } catch (ReflectiveOperationException | RuntimeException | LinkageError error) {
      reason = "the plugin doesn't know this version of Spark (" + error + ")";
    }
    unavailable = reason;
  }

  /** Why nothing else here may be called, or null. */
  String unavailable() {
    return unavailable;
  }

  Integer target() throws ReflectiveOperationException {
    return spark.target();
  }

  List<String> leaving() throws ReflectiveOperationException {
    return spark.executors(false);
  }

  private int live() throws ReflectiveOperationException {
    return spark.executors(true).size();
  }

  /** Live executors and outstanding requests. */
  private int wanted() throws ReflectiveOperationException {
    Integer target = spark.target();
    return Math.max(live(), target == null ? 0 : Math.min(target, MOST_EXECUTORS));
  }

  synchronized String request(int count) throws Refusal, ReflectiveOperationException {
    return setTarget(wanted() + count);
  }

  synchronized String withdraw(int count) throws Refusal, ReflectiveOperationException {
    return setTarget(Math.max(live(), wanted() - count));
  }

  synchronized String setTarget(int total) throws Refusal, ReflectiveOperationException {
    if (spark.hasSeveralProfiles()) {
      throw new Refusal("the application has a target for each of several resource profiles; only Spark can set them");
    }
    if (spark.isDynamic() && total > spark.maximum()) {
      throw new Refusal(total + " executors are more than spark.dynamicAllocation.maxExecutors, " + spark.maximum());
    }
    if (total < ownMinimum) {
      throw new Refusal(total + " executors are fewer than spark.dynamicAllocation.minExecutors, " + ownMinimum);
    }
    boolean isRise = total >= wanted();
    send(total, isRise);
    String note = total < live() ? "; no executor is killed for it" : "";
    return "the target is " + total + (spark.isDynamic() ? ", until dynamic allocation moves it" : "") + note;
  }

  /** With {@code hold}, dynamic allocation may not go below {@code total} until it is reached. */
  private void send(int total, boolean hold) throws Refusal, ReflectiveOperationException {
    if (spark.isDynamic()) {
      floor = hold ? total : Math.min(floor, total);
      floorSince = hold ? System.nanoTime() : floorSince;
      spark.steerDynamicAllocation(Math.max(ownMinimum, floor), total);
    }
    if (!spark.requestTotal(total)) {
      throw new Refusal("the cluster manager did not take the new target of " + total + "; try again");
    }
  }

  synchronized String kill(List<String> named, boolean force, boolean replace)
      throws Refusal, ReflectiveOperationException {
    List<String> ids = new ArrayList<>(new LinkedHashSet<>(named));
    if (ids.isEmpty()) {
      throw new Refusal(400, "name an executor to kill");
    }
    List<String> live = spark.executors(true);
    for (String id : ids) {
      if (!live.contains(id)) {
        throw new Refusal("executor " + id + " is not running");
      }
      if (!force && spark.isBusy(id)) {
        throw new Refusal("executor " + id + " is running tasks; force the kill to end them");
      }
    }
    boolean setsTarget = !spark.hasSeveralProfiles();
    int before = wanted();
    int after = replace ? before : Math.max(ownMinimum, before - ids.size());
    // The target goes first, or the manager would replace the executors before it heard.
    if (setsTarget) {
      send(after, replace);
    }
    List<String> killed = spark.kill(ids, force);
    if (killed.size() < ids.size()) {
      // An executor can be given a task at any moment, and Spark then spares it.
      if (setsTarget) {
        send(Math.max(after, before - killed.size()), replace);
      }
      ids.removeAll(killed);
      throw new Refusal("Spark spared executor " + String.join(", ", ids) + "; it may have been given a task just now");
    }
    return "killing executor " + String.join(", ", ids) + (setsTarget ? "; the target is " + after : "");
  }

  synchronized void releaseFloorIfDue() {
    try {
      if (floor > 0 && (live() >= floor || System.nanoTime() - floorSince > TimeUnit.MINUTES.toNanos(FLOOR_MINUTES))) {
        floor = 0;
        spark.setMinimum(ownMinimum);
      }
    } catch (ReflectiveOperationException | RuntimeException error) {
      LOG.warn("could not restore spark.dynamicAllocation.minExecutors", error);
    }
  }
}
