package gpudeck.spark;

import java.io.UnsupportedEncodingException;
import java.net.URLDecoder;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** A request's query string. */
final class Query {
  private final Map<String, List<String>> values = new HashMap<>();

  Query(String raw) throws UnsupportedEncodingException {
    for (String pair : raw == null ? new String[0] : raw.split("&")) {
      String[] sides = pair.split("=", 2);
      String value = sides.length == 2 ? URLDecoder.decode(sides[1], "UTF-8") : "";
      values.computeIfAbsent(sides[0], name -> new ArrayList<>()).add(value);
    }
  }

  boolean has(String name) {
    return values.containsKey(name);
  }

  List<String> all(String name) {
    return values.getOrDefault(name, Collections.emptyList());
  }

  boolean flag(String name) {
    return all(name).contains("true");
  }

  long number(String name, long most) throws Refusal {
    String text = String.join(",", all(name));
    if (!text.matches("[0-9]{1,18}") || Long.parseLong(text) > most) {
      throw new Refusal(400, name + " must be a whole number from 0 to " + most);
    }
    return Long.parseLong(text);
  }

  int count() throws Refusal {
    return (int) number("count", Controls.MOST_EXECUTORS);
  }
}
