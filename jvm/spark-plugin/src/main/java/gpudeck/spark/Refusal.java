package gpudeck.spark;

/** A request that is turned down, with the HTTP status and the words for the user. */
final class Refusal extends Exception {
  private static final long serialVersionUID = 1;

  final int status;

  Refusal(int status, String message) {
    super(message);
    this.status = status;
  }

  /** A sound request that the application's state rules out. */
  Refusal(String message) {
    this(409, message);
  }
}
