package gpudeck.spark;

import java.lang.reflect.Field;
import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.List;
import org.apache.spark.ExecutorAllocationManager;
import org.apache.spark.SparkContext;
import org.apache.spark.scheduler.TaskSchedulerImpl;
import org.apache.spark.scheduler.cluster.CoarseGrainedSchedulerBackend;
import scala.collection.JavaConverters;

/**
 * Every use of Spark's private parts.
 *
 * <p>Reflection serves for private fields, and for methods with a Scala {@code Seq}, which is one class in
 * Spark 3.5 (Scala 2.12) and another in Spark 4 (2.13). Only one of Spark's locks is held at a time.
 */
final class Internals {
  private static final Integer DEFAULT_PROFILE = 0;

  private final SparkContext spark;

  Internals(SparkContext spark) {
    this.spark = spark;
  }

  boolean hasExecutors() {
    return spark.schedulerBackend() instanceof CoarseGrainedSchedulerBackend;
  }

  private CoarseGrainedSchedulerBackend backend() {
    return (CoarseGrainedSchedulerBackend) spark.schedulerBackend();
  }

  boolean isDynamic() {
    return spark.executorAllocationManager().isDefined();
  }

  private ExecutorAllocationManager manager() {
    return spark.executorAllocationManager().get();
  }

  /** The active executors, or those that are on their way out. */
  List<String> executors(boolean active) throws ReflectiveOperationException {
    List<String> ids = texts(method("getExecutorIds").invoke(backend()));
    ids.removeIf(id -> backend().isExecutorActive(id) != active);
    return ids;
  }

  boolean isBusy(String executor) {
    return ((TaskSchedulerImpl) spark.taskScheduler()).isExecutorBusy(executor);
  }

  /** The total last sent to the cluster manager, or null if there has been none. */
  Integer target() throws ReflectiveOperationException {
    Field field = field(CoarseGrainedSchedulerBackend.class, "requestedTotalExecutorsPerResourceProfile");
    synchronized (backend()) {
      List<Object> totals = items(((scala.collection.Map<?, ?>) field.get(backend())).values());
      long sum = totals.stream().mapToLong(total -> (Integer) total).sum();
      return totals.isEmpty() ? null : Integer.valueOf((int) Math.min(sum, Integer.MAX_VALUE));
    }
  }

  boolean requestTotal(int total) {
    return spark.requestTotalExecutors(total, 0, scala.collection.immutable.Map$.MODULE$.empty());
  }

  /** Leaves the target alone, and counts no task's death against it. Returns those that are being killed. */
  List<String> kill(List<String> ids, boolean force) throws ReflectiveOperationException {
    Object sequence = JavaConverters.asScalaBuffer(ids).toList();
    return texts(method("killExecutors").invoke(backend(), sequence, false, false, force));
  }

  boolean hasSeveralProfiles() {
    if (!isDynamic()) {
      return false;
    }
    synchronized (manager()) {
      return manager().numExecutorsTargetPerResourceProfileId().size() > 1;
    }
  }

  int minimum() throws ReflectiveOperationException {
    return field(ExecutorAllocationManager.class, "minNumExecutors").getInt(manager());
  }

  int maximum() throws ReflectiveOperationException {
    return field(ExecutorAllocationManager.class, "maxNumExecutors").getInt(manager());
  }

  void setMinimum(int minimum) throws ReflectiveOperationException {
    synchronized (manager()) {
      field(ExecutorAllocationManager.class, "minNumExecutors").setInt(manager(), minimum);
    }
  }

  void steerDynamicAllocation(int minimum, int target) throws ReflectiveOperationException {
    synchronized (manager()) {
      setMinimum(minimum);
      manager().numExecutorsTargetPerResourceProfileId().put(DEFAULT_PROFILE, target);
    }
  }

  private static Field field(Class<?> owner, String name) throws NoSuchFieldException {
    Field field = owner.getDeclaredField(name);
    field.setAccessible(true);
    return field;
  }

  private static Method method(String name) throws NoSuchMethodException {
    for (Method method : CoarseGrainedSchedulerBackend.class.getMethods()) {
      if (method.getName().equals(name)) {
        return method;
      }
    }
    throw new NoSuchMethodException(name);
  }

  private static List<Object> items(Object scalaCollection) {
    List<Object> items = new ArrayList<>();
    scala.collection.Iterator<?> each = ((scala.collection.Iterable<?>) scalaCollection).iterator();
    while (each.hasNext()) {
      items.add(each.next());
    }
    return items;
  }

  private static List<String> texts(Object scalaCollection) {
    List<String> texts = new ArrayList<>();
    items(scalaCollection).forEach(item -> texts.add((String) item));
    return texts;
  }
}
