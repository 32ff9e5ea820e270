// The stock Go Copilot SDK on counterfoil: a managed server with refreshed headers, a connector.
// It needs DESK_URL, a token.txt, and a COUNTERFOIL_CONNECTOR_CATALOG that lists "helpdesk".
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"

	copilot "github.com/github/copilot-sdk/go"
	"github.com/github/copilot-sdk/go/rpc"
)

func supplyHeaders(ctx context.Context, session *copilot.Session, requestID string) {
	token := strings.TrimSpace(string(must(os.ReadFile("token.txt"))))
	must(session.RPC.MCP.Headers().HandlePendingHeadersRefreshRequest(ctx,
		&rpc.MCPHeadersHandlePendingHeadersRefreshRequestRequest{
			RequestID: requestID,
			Result: rpc.MCPHeadersHandlePendingHeadersRefreshRequestHeaders{
				Headers: map[string]string{"Authorization": "Bearer " + token},
			},
		}))
}

func main() {
	ctx := context.Background()
	client := copilot.NewClient(&copilot.ClientOptions{
		Connection: copilot.StdioConnection{Path: os.Getenv("COPILOT_CLI_PATH")},
	})
	must(0, client.Start(ctx))
	defer client.Stop()

	// Only this low-level call takes managed servers. A resume then gives the session object.
	var create rpc.SessionOpenParams = rpc.SessionsOpenCreate{Options: &rpc.SessionOpenOptions{
		ManagedMCPServers: map[string]rpc.ManagedMCPServerConfig{
			"desk": {DisplayName: "Desk", URL: os.Getenv("DESK_URL")},
		},
	}}
	opened := must(client.RPC.Sessions.Open(ctx, &create))
	session := must(client.ResumeSession(ctx, *opened.SessionID, &copilot.ResumeSessionConfig{
		Model: os.Getenv("MODEL"),
		Provider: &copilot.ProviderConfig{
			BaseURL: os.Getenv("OPENAI_BASE_URL"), APIKey: os.Getenv("OPENAI_API_KEY"),
		},
		OnPermissionRequest: copilot.PermissionHandler.ApproveAll,
	}))

	session.On(func(event copilot.SessionEvent) {
		if wanted, ok := event.Data.(*copilot.MCPHeadersRefreshRequiredData); ok {
			fmt.Println("headers:", wanted.Reason)
			go supplyHeaders(ctx, session, wanted.RequestID)
		}
	})
	must(session.RPC.EventLog.RegisterInterest(ctx,
		&rpc.RegisterEventInterestParams{EventType: "mcp.headers_refresh_required"}))

	asked := must(session.RPC.Connectors.Connect(ctx,
		&rpc.ConnectorConnectRequest{AccountID: "work", ConnectorName: "helpdesk"}))
	if consent, ok := asked.(*rpc.ConnectorConnectResultConsentRequired); ok {
		fmt.Println("consent:", consent.ConsentURL)
		must(session.RPC.Connectors.ContinueConnection(ctx, &rpc.ConnectorContinueRequest{
			ContinuationID: consent.ContinuationID,
			MaxAttempts:    60, PollIntervalMs: 1000, DeadlineMs: 60_000,
		}))
	}

	answer := must(session.SendPromptAndWait(ctx, "File a ticket at both desks."))
	fmt.Println("assistant:", answer.Data.(*copilot.AssistantMessageData).Content)
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
