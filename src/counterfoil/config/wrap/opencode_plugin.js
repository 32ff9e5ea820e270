// Written by `counterfoil wrap --hooks`, and removed by `counterfoil wrap --hooks --undo`.
import { spawn } from "node:child_process";

const COMMAND = [];

/** Resolves to the hook's answer. It never rejects: a hook that fails must not stop a call. */
function ask(event) {
  return new Promise((resolve) => {
    const fail = () => resolve({ warning: "counterfoil's hook did not run, so this call is not guarded." });
    let output = "";
    const child = spawn(COMMAND[0], COMMAND.slice(1), { stdio: ["pipe", "pipe", "ignore"], timeout: 60000 });
    child.on("error", fail);
    child.stdin.on("error", () => {});
    child.stdout.on("data", (data) => (output += data));
    child.on("close", (code) => {
      try {
        code === 0 ? resolve(JSON.parse(output || "{}")) : fail();
      } catch {
        fail();
      }
    });
    child.stdin.end(JSON.stringify(event));
  }).catch(() => ({ warning: "counterfoil's hook could not be started, so this call is not guarded." }));
}

export const Counterfoil = async ({ directory }) => {
  const open = new Map();
  const take = (id) => {
    const call = open.get(id);
    open.delete(id);
    return call;
  };
  return {
    "tool.execute.before": async ({ tool, sessionID, callID }, { args }) => {
      if (tool !== "bash" && !tool.includes("_")) return;
      const event = { session_id: sessionID, tool_use_id: callID, tool_name: tool, tool_input: args, cwd: directory };
      const { denial, warning } = await ask(event);
      if (denial) throw new Error(denial);
      open.set(callID, { event, warning });
    },
    "tool.execute.after": async ({ callID }, result) => {
      const call = take(callID);
      if (!call || !result) return;
      const tool_response = { exit: result.metadata?.exit, output: result.output };
      const answer = await ask({ ...call.event, tool_response });
      const text = answer.context ?? call.warning ?? answer.warning;
      if (text && Array.isArray(result.content)) result.content.push({ type: "text", text });
      else if (text) result.output += `\n\n${text}`;
    },
    // No hook follows a call that was declined or that failed.
    event: async ({ event }) => {
      const part = event.type === "message.part.updated" ? event.properties.part : undefined;
      const call = part?.state?.status === "error" && take(part.callID);
      if (call) await ask({ ...call.event, error: String(part.state.error) });
    },
  };
};
