package gpudeck.spark;

import java.util.Arrays;
import java.util.Collection;
import java.util.Map;
import java.util.stream.Collectors;
import org.apache.spark.resource.ResourceInformation;

/** The little JSON that the plugin writes. */
final class Json {
  private Json() {}

  static String text(String text) {
    if (text == null) {
      return "null";
    }
    StringBuilder quoted = new StringBuilder("\"");
    for (char c : text.toCharArray()) {
      boolean isPlain = c >= ' ' && c != '"' && c != '\\';
      quoted.append(isPlain ? String.valueOf(c) : String.format("\\u%04x", (int) c));
    }
    return quoted.append('"').toString();
  }

  static String texts(Collection<String> texts) {
    return texts.stream().map(Json::text).collect(Collectors.joining(",", "[", "]"));
  }

  /** An object whose values are JSON already, or numbers. */
  static String object(Map<?, ?> members) {
    return members.entrySet().stream()
        .map(member -> text(member.getKey().toString()) + ":" + member.getValue())
        .collect(Collectors.joining(",", "{", "}"));
  }

  /** Such as <code>{"gpu":["0"]}</code>. */
  static String addresses(Map<String, ResourceInformation> resources) {
    return object(resources.entrySet().stream()
        .collect(Collectors.toMap(Map.Entry::getKey, it -> texts(Arrays.asList(it.getValue().addresses())))));
  }
}
