// The stock Go Copilot SDK on counterfoil: call a tool, abort another, survive a kill.
// Run it with: go run .
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	copilot "github.com/github/copilot-sdk/go"
	"github.com/github/copilot-sdk/go/rpc"
)

type ticket struct {
	Title string `json:"title"`
}

type order struct {
	Part string `json:"part"`
}

// record is the effect: one line in desk.txt.
func record(line string) {
	desk := must(os.OpenFile("desk.txt", os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o644))
	must(fmt.Fprintln(desk, line))
	check(desk.Close())
}

func start(ctx context.Context) *copilot.Client {
	client := copilot.NewClient(&copilot.ClientOptions{
		Connection: copilot.StdioConnection{Path: os.Getenv("COPILOT_CLI_PATH")},
	})
	check(client.Start(ctx))
	return client
}

func ask(ctx context.Context, session *copilot.Session, prompt string) {
	answer := must(session.SendPromptAndWait(ctx, prompt))
	fmt.Println("assistant:", answer.Data.(*copilot.AssistantMessageData).Content)
}

func main() {
	ctx := context.Background()
	ordered, cancelled := make(chan bool, 1), make(chan bool, 1)
	tools := []copilot.Tool{
		copilot.DefineTool("create_ticket", "File a ticket.",
			func(arguments ticket, _ copilot.ToolInvocation) (string, error) {
				record("ticket: " + arguments.Title)
				return "Ticket filed.", nil
			}),
		copilot.DefineTool("order_part", "Order a part and wait for the supplier.",
			func(arguments order, invocation copilot.ToolInvocation) (string, error) {
				record("order: " + arguments.Part)
				ordered <- true
				<-invocation.TraceContext.Done() // The supplier never answers.
				cancelled <- true
				return "", invocation.TraceContext.Err()
			}),
	}
	model := os.Getenv("MODEL")
	provider := &copilot.ProviderConfig{
		BaseURL: os.Getenv("OPENAI_BASE_URL"), APIKey: os.Getenv("OPENAI_API_KEY"),
	}

	client := start(ctx)
	session := must(client.CreateSession(ctx, &copilot.SessionConfig{
		Model: model, Provider: provider, Tools: tools,
		OnPermissionRequest: copilot.PermissionHandler.ApproveAll,
	}))
	ask(ctx, session, "File a ticket: the printer is out of toner.")
	must(session.SendPrompt(ctx, "Order toner."))
	<-ordered
	check(session.Abort(ctx))
	<-cancelled
	fmt.Println("order_part: cancelled")
	check(client.Stop())

	// A new runtime process reads the session from the ledger.
	client = start(ctx)
	resume := copilot.ResumeSessionConfig{
		Model: model, Provider: provider, Tools: tools,
		OnPermissionRequest: copilot.PermissionHandler.ApproveAll,
	}
	session = must(client.ResumeSession(ctx, session.SessionID, &resume))
	ask(ctx, session, "Was the toner ordered?")
	must(session.SendPrompt(ctx, "Order paper."))
	<-ordered
	client.ForceStop() // This kills the runtime in the middle of the turn.

	// The turn goes on. The handler does not run again, and its request can still be answered.
	client = start(ctx)
	answer := make(chan string, 1)
	resume.ContinuePendingWork = copilot.Bool(true)
	resume.OnEvent = func(event copilot.SessionEvent) {
		if message, ok := event.Data.(*copilot.AssistantMessageData); ok {
			answer <- message.Content
		}
	}
	session = must(client.ResumeSession(ctx, session.SessionID, &resume))
	pending := must(session.RPC.Tools.ListPendingRequests(ctx)).Items[0]
	must(session.RPC.Tools.HandlePendingToolCall(ctx, &rpc.HandlePendingToolCallRequest{
		RequestID: pending.RequestID, Result: rpc.ExternalToolStringResult("Ordered."),
	}))
	fmt.Println("assistant:", <-answer)
	check(client.Stop())
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
