"""The `_meta` keys and error codes that MCP reserves, and two keys of our own."""

PROTOCOL_VERSION = "io.modelcontextprotocol/protocolVersion"
CLIENT_CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
CLIENT_INFO = "io.modelcontextprotocol/clientInfo"
LOG_LEVEL = "io.modelcontextprotocol/logLevel"
SERVER_INFO = "io.modelcontextprotocol/serverInfo"
SUBSCRIPTION_ID = "io.modelcontextprotocol/subscriptionId"
TASKS_EXTENSION = "io.modelcontextprotocol/tasks"

KEY_META = "counterfoil/key"
OPERATION_META = "counterfoil/operation"

# Legacy only.
RELATED_TASK = "io.modelcontextprotocol/related-task"
RESOURCE_NOT_FOUND = -32002
URL_ELICITATION_REQUIRED = -32042

# Modern only.
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022
