// Run it with:
//   mvn -q compile dependency:copy-dependencies
//   java -cp 'target/classes:target/dependency/*' Main
import com.github.copilot.sdk.CopilotClient;
import com.github.copilot.sdk.CopilotSession;
import com.github.copilot.sdk.generated.ExternalToolCompletedEvent;
import com.github.copilot.sdk.generated.ExternalToolRequestedEvent;
import com.github.copilot.sdk.json.CopilotClientOptions;
import com.github.copilot.sdk.json.PermissionHandler;
import com.github.copilot.sdk.json.ProviderConfig;
import com.github.copilot.sdk.json.ResumeSessionConfig;
import com.github.copilot.sdk.json.SessionConfig;
import com.github.copilot.sdk.json.ToolDefinition;
import java.io.FileWriter;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;

/** The stock Java Copilot SDK on counterfoil: call a tool, abort another, resume. */
public class Main {
  static final CompletableFuture<Void> ordered = new CompletableFuture<>();
  /** The supplier never answers. */
  static final CompletableFuture<Object> supplier = new CompletableFuture<>();

  static final List<ToolDefinition> TOOLS = List.of(
      ToolDefinition.create("create_ticket", "File a ticket.", takes("title"), invocation -> {
        record("ticket: " + invocation.getArguments().get("title"));
        return CompletableFuture.completedFuture("Ticket filed.");
      }),
      ToolDefinition.create(
          "order_part", "Order a part and wait for the supplier.", takes("part"), invocation -> {
            record("order: " + invocation.getArguments().get("part"));
            ordered.complete(null);
            return supplier;
          }));

  public static void main(String[] arguments) throws Exception {
    var model = System.getenv("MODEL");
    var provider = new ProviderConfig()
        .setBaseUrl(System.getenv("OPENAI_BASE_URL"))
        .setApiKey(System.getenv("OPENAI_API_KEY"));

    String sessionId;
    try (var client = start()) {
      var session = client.createSession(new SessionConfig()
          .setModel(model).setProvider(provider).setTools(TOOLS)
          .setOnPermissionRequest(PermissionHandler.APPROVE_ALL)).get();
      sessionId = session.getSessionId();
      ask(session, "File a ticket: the printer is out of toner.");
      cancelSupplierWhenCompleted(session);
      session.send("Order toner.").get();
      ordered.get();
      session.abort().get();
      supplier.exceptionally(cancellation -> null).get();
      System.out.println("order_part: cancelled");
    }

    // A new runtime process reads the session from the ledger.
    try (var client = start()) {
      var session = client.resumeSession(sessionId, new ResumeSessionConfig()
          .setModel(model).setProvider(provider).setTools(TOOLS)
          .setOnPermissionRequest(PermissionHandler.APPROVE_ALL)).get();
      ask(session, "Was the toner ordered?");
    }
  }

  /** This release of the SDK does not cancel a handler's future, so the application does. */
  static void cancelSupplierWhenCompleted(CopilotSession session) {
    session.on(ExternalToolRequestedEvent.class, requested -> {
      if (requested.getData().toolName().equals("order_part")) {
        session.on(ExternalToolCompletedEvent.class, completed -> {
          if (completed.getData().requestId().equals(requested.getData().requestId())) {
            supplier.cancel(true);
          }
        });
      }
    });
  }

  static CopilotClient start() throws Exception {
    var runtime = System.getenv("COPILOT_CLI_PATH");
    var client = new CopilotClient(new CopilotClientOptions().setCliPath(runtime));
    client.start().get();
    return client;
  }

  static void ask(CopilotSession session, String prompt) throws Exception {
    System.out.println("assistant: " + session.sendAndWait(prompt).get().getData().content());
  }

  static Map<String, Object> takes(String name) {
    var properties = Map.of(name, Map.of("type", "string"));
    return Map.of("type", "object", "properties", properties, "required", List.of(name));
  }

  /** The effect: one line in desk.txt. */
  static void record(String line) {
    try (var desk = new FileWriter("desk.txt", true)) {
      desk.write(line + "\n");
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }
}
