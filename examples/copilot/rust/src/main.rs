//! The stock Rust Copilot SDK on counterfoil: call a tool, abort another, survive a kill.
//! Run it with: cargo run

use std::{env, fs::OpenOptions, io::Write, path::PathBuf, sync::Arc};

use async_trait::async_trait;
use github_copilot_sdk::handler::ApproveAllHandler;
use github_copilot_sdk::rpc::HandlePendingToolCallRequest;
use github_copilot_sdk::session::Session;
use github_copilot_sdk::tool::ToolHandler;
use github_copilot_sdk::types::{
    ProviderConfig, ResumeSessionConfig, SessionConfig, Tool, ToolInvocation, ToolResult,
};
use github_copilot_sdk::{Client, ClientOptions, Error};
use serde_json::json;
use tokio::sync::Notify;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

static ORDERED: Notify = Notify::const_new();
static CANCELLED: Notify = Notify::const_new();

/// The effect: one line in desk.txt.
fn record(kind: &str, what: &serde_json::Value) -> std::io::Result<()> {
    let mut desk = OpenOptions::new()
        .append(true)
        .create(true)
        .open("desk.txt")?;
    writeln!(desk, "{kind}: {}", what.as_str().unwrap_or_default())
}

struct CreateTicket;

#[async_trait]
impl ToolHandler for CreateTicket {
    async fn call(&self, invocation: ToolInvocation) -> Result<ToolResult, Error> {
        record("ticket", &invocation.arguments["title"])?;
        Ok(ToolResult::Text("Ticket filed.".into()))
    }
}

/// The SDK cancels a handler by dropping its future, and this value with it.
struct NotifyOnDrop;

impl Drop for NotifyOnDrop {
    fn drop(&mut self) {
        CANCELLED.notify_one();
    }
}

struct OrderPart;

#[async_trait]
impl ToolHandler for OrderPart {
    async fn call(&self, invocation: ToolInvocation) -> Result<ToolResult, Error> {
        let _guard = NotifyOnDrop;
        record("order", &invocation.arguments["part"])?;
        ORDERED.notify_one();
        std::future::pending().await // The supplier never answers.
    }
}

fn tools() -> [Tool; 2] {
    let takes = |name: &str| json!({"type": "object", "properties": {name: {"type": "string"}}, "required": [name]});
    [
        Tool::new("create_ticket")
            .with_description("File a ticket.")
            .with_parameters(takes("title"))
            .with_handler(Arc::new(CreateTicket)),
        Tool::new("order_part")
            .with_description("Order a part and wait for the supplier.")
            .with_parameters(takes("part"))
            .with_handler(Arc::new(OrderPart)),
    ]
}

async fn start() -> Outcome<Client> {
    let runtime = PathBuf::from(env::var("COPILOT_CLI_PATH")?);
    Ok(Client::start(ClientOptions::new().with_program(runtime)).await?)
}

async fn ask(session: &Session, prompt: &str) -> Outcome {
    let answer = session.send_and_wait(prompt).await?.ok_or("no answer")?;
    println!(
        "assistant: {}",
        answer.data["content"].as_str().unwrap_or_default()
    );
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Outcome {
    let model = env::var("MODEL")?;
    let provider =
        ProviderConfig::new(env::var("OPENAI_BASE_URL")?).with_api_key(env::var("OPENAI_API_KEY")?);

    let client = start().await?;
    let config = SessionConfig::default()
        .with_model(&model)
        .with_provider(provider.clone())
        .with_tools(tools())
        .with_permission_handler(Arc::new(ApproveAllHandler));
    let session = client.create_session(config).await?;
    ask(&session, "File a ticket: the printer is out of toner.").await?;
    session.send("Order toner.").await?;
    ORDERED.notified().await;
    session.abort().await?;
    CANCELLED.notified().await;
    println!("order_part: cancelled");
    client.stop().await?;

    // A new runtime process reads the session from the ledger.
    let client = start().await?;
    let id = session.id().clone();
    let resume = || {
        ResumeSessionConfig::new(id.clone())
            .with_model(&model)
            .with_provider(provider.clone())
            .with_tools(tools())
            .with_permission_handler(Arc::new(ApproveAllHandler))
    };
    let session = client.resume_session(resume()).await?;
    ask(&session, "Was the toner ordered?").await?;
    session.send("Order paper.").await?;
    ORDERED.notified().await;
    client.force_stop(); // This kills the runtime in the middle of the turn.

    // The turn goes on. The handler does not run again, and its request can still be answered.
    let client = start().await?;
    let config = resume().with_continue_pending_work(true);
    let session = client.resume_session(config).await?;
    let mut events = session.subscribe();
    let tools = session.rpc().tools();
    for pending in tools.list_pending_requests().await?.items {
        let answer = HandlePendingToolCallRequest {
            request_id: pending.request_id,
            result: Some(json!("Ordered.")),
            error: None,
        };
        tools.handle_pending_tool_call(answer).await?;
    }
    loop {
        let event = events.recv().await?;
        if event.event_type == "assistant.message" {
            let content = event.data["content"].as_str().unwrap_or_default();
            println!("assistant: {content}");
            return Ok(client.stop().await?);
        }
    }
}
