//! The stock Rust Copilot SDK on counterfoil: a managed server with refreshed headers, a connector.
//! It needs DESK_URL, a token.txt, and a COUNTERFOIL_CONNECTOR_CATALOG that lists "helpdesk".

use std::{env, fs, path::PathBuf, sync::Arc};

use github_copilot_sdk::handler::ApproveAllHandler;
use github_copilot_sdk::rpc::{
    ConnectorConnectRequest, ConnectorConnectResult, ConnectorContinueRequest,
    RegisterEventInterestParams,
};
use github_copilot_sdk::session::Session;
use github_copilot_sdk::subscription::EventSubscription;
use github_copilot_sdk::types::{ProviderConfig, ResumeSessionConfig, SessionId};
use github_copilot_sdk::{Client, ClientOptions};
use serde_json::{from_value, json};

type Outcome = Result<(), Box<dyn std::error::Error>>;

const HEADERS_REQUIRED: &str = "mcp.headers_refresh_required";

async fn supply_headers(session: &Session, mut events: EventSubscription) -> Outcome {
    loop {
        let event = events.recv().await?;
        if event.event_type == HEADERS_REQUIRED {
            println!(
                "headers: {}",
                event.data["reason"].as_str().unwrap_or_default()
            );
            let bearer = format!("Bearer {}", fs::read_to_string("token.txt")?.trim());
            let result = json!({"kind": "headers", "headers": {"Authorization": bearer}});
            let answer =
                from_value(json!({"requestId": event.data["requestId"], "result": result}))?;
            session
                .rpc()
                .mcp()
                .headers()
                .handle_pending_headers_refresh_request(answer)
                .await?;
        }
    }
}

async fn connect_and_ask(session: &Session) -> Outcome {
    let connectors = session.rpc().connectors();
    let helpdesk = ConnectorConnectRequest {
        account_id: "work".into(),
        connector_name: "helpdesk".into(),
    };
    if let ConnectorConnectResult::ConsentRequired(consent) = connectors.connect(helpdesk).await? {
        println!("consent: {}", consent.consent_url);
        let bounds = ConnectorContinueRequest {
            continuation_id: consent.continuation_id,
            max_attempts: 60,
            poll_interval_ms: 1000,
            deadline_ms: 60_000,
        };
        connectors.continue_connection(bounds).await?;
    }
    let answer = session
        .send_and_wait("File a ticket at both desks.")
        .await?
        .ok_or("no answer")?;
    println!(
        "assistant: {}",
        answer.data["content"].as_str().unwrap_or_default()
    );
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Outcome {
    let runtime = PathBuf::from(env::var("COPILOT_CLI_PATH")?);
    let client = Client::start(ClientOptions::new().with_program(runtime)).await?;

    // Only `sessions.open` takes managed servers, and the SDK's typed form of it has no parameters.
    let servers = json!({"desk": {"displayName": "Desk", "url": env::var("DESK_URL")?}});
    let create = json!({"kind": "create", "options": {"managedMcpServers": servers}});
    let opened = client.call("sessions.open", Some(create)).await?;
    let provider =
        ProviderConfig::new(env::var("OPENAI_BASE_URL")?).with_api_key(env::var("OPENAI_API_KEY")?);
    let id = SessionId::new(opened["sessionId"].as_str().ok_or("no session id")?);
    let config = ResumeSessionConfig::new(id)
        .with_model(env::var("MODEL")?)
        .with_provider(provider)
        .with_permission_handler(Arc::new(ApproveAllHandler));
    let session = client.resume_session(config).await?;

    let events = session.subscribe();
    let interest = RegisterEventInterestParams {
        event_type: HEADERS_REQUIRED.into(),
    };
    session
        .rpc()
        .event_log()
        .register_interest(interest)
        .await?;
    tokio::select! {
        outcome = supply_headers(&session, events) => outcome?,
        outcome = connect_and_ask(&session) => outcome?,
    }
    Ok(client.stop().await?)
}
