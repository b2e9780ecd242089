package gpudeck.spark;

import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.URI;
import java.net.URISyntaxException;
import java.nio.charset.StandardCharsets;
import java.security.MessageDigest;
import java.util.Collections;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;

/** The HTTP interface. Anyone who reaches the port may read; a change needs the token. */
final class Server {
  private final HttpServer http;
  private final Holdings holdings;
  private final ScheduledExecutorService threads = Daemons.pool("gpudeck-server", 4);
  private byte[] authorization;
  /** Why no change is taken, or null. */
  private String locked = "the plugin has no token";
  private String application;
  private String driverAddresses;
  private Controls controls;

  Server(InetSocketAddress address, Holdings holdings) throws IOException {
    this.http = HttpServer.create(address, 0);
    this.holdings = holdings;
  }

  String url() throws URISyntaxException {
    InetSocketAddress bound = http.getAddress();
    return new URI("http", null, bound.getAddress().getHostAddress(), bound.getPort(), null, null, null).toString();
  }

  void lock(String reason) {
    locked = reason;
  }

  void unlockWith(String token) {
    authorization = ("Bearer " + token).getBytes(StandardCharsets.UTF_8);
    locked = null;
  }

  void start(String applicationId, String driverJson, Controls applicationControls)
      throws InterruptedException, ExecutionException {
    application = applicationId;
    driverAddresses = driverJson;
    controls = applicationControls;
    if (controls.unavailable() != null) {
      lock(controls.unavailable());
    }
    http.createContext("/", this::handle);
    http.setExecutor(threads);
    // The server's own thread is a daemon only if the thread that starts it is one.
    threads.submit(http::start).get();
    threads.scheduleWithFixedDelay(controls::releaseFloorIfDue, 1, 1, TimeUnit.SECONDS);
  }

  void stop() {
    http.stop(0);
    threads.shutdownNow();
  }

  private void handle(HttpExchange exchange) throws IOException {
    int status = 200;
    String json;
    try {
      json = answer(exchange);
    } catch (Refusal refusal) {
      status = refusal.status;
      json = message(refusal.getMessage());
    } catch (ReflectiveOperationException | RuntimeException | LinkageError error) {
      status = 500;
      json = message("Spark did not do it: " + (error.getCause() == null ? error : error.getCause()));
    }
    try {
      byte[] body = json.getBytes(StandardCharsets.UTF_8);
      exchange.getResponseHeaders().set("Content-Type", "application/json");
      exchange.sendResponseHeaders(status, body.length);
      exchange.getResponseBody().write(body);
    } finally {
      exchange.close();
    }
  }

  private static String message(String text) {
    return Json.object(Collections.singletonMap("message", Json.text(text)));
  }

  private String answer(HttpExchange exchange) throws Refusal, ReflectiveOperationException, IOException {
    String route = exchange.getRequestMethod() + " " + exchange.getRequestURI().getPath();
    Query query = new Query(exchange.getRequestURI().getRawQuery());
    if (route.equals("GET /v1/state")) {
      return state(query.has("after") ? query.number("after", Long.MAX_VALUE) : 0);
    }
    if (route.startsWith("POST ")) {
      admit(exchange.getRequestHeaders().getFirst("Authorization"), query);
    }
    switch (route) {
      case "POST /v1/request":
        return message(controls.request(query.count()));
      case "POST /v1/withdraw":
        return message(controls.withdraw(query.count()));
      case "POST /v1/target":
        return message(controls.setTarget(query.count()));
      case "POST /v1/kill":
        return message(controls.kill(query.all("id"), query.flag("force"), query.flag("replace")));
      default:
        throw new Refusal(404, "the plugin has no " + route);
    }
  }

  private void admit(String header, Query query) throws Refusal {
    if (locked != null) {
      throw new Refusal(403, locked);
    }
    if (header == null || !MessageDigest.isEqual(authorization, header.getBytes(StandardCharsets.UTF_8))) {
      throw new Refusal(401, "the token is not the one in the application's spark.gpudeck.tokenFile");
    }
    // A later application can get the same port, and the same token file.
    if (query.has("application") && !query.all("application").contains(application)) {
      throw new Refusal("this plugin now belongs to " + application);
    }
  }

  private String state(long after) throws ReflectiveOperationException {
    boolean hasControls = controls.unavailable() == null;
    Map<String, Object> state = new HashMap<>();
    state.put("application", Json.text(application));
    state.put("driver", driverAddresses);
    state.put("locked", Json.text(locked));
    state.put("target", hasControls ? controls.target() : null);
    state.put("leaving", Json.texts(hasControls ? controls.leaving() : Collections.emptyList()));
    // Read before the tasks: a report that comes in between is sent twice, and never missed.
    state.put("cursor", holdings.cursor());
    state.put("tasks", Json.object(holdings.after(after)));
    return Json.object(state);
  }
}
