// Lets a scenario drive the official MCP SDK: one JSON request a line in, replies and progress out.
// Arguments: the client's name, then the server's command line.
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");
const { createInterface } = require("node:readline");

const print = (value) => console.log(JSON.stringify(value));

async function main(name, command, ...args) {
  const client = new Client({ name, version: "1.0.0" });
  const transport = new StdioClientTransport({ command, args, env: process.env });
  client.onerror = (error) => print({ protocolError: String(error) });
  await client.connect(transport);
  print({ pid: transport.pid, tools: (await client.listTools()).tools });
  for await (const line of createInterface({ input: process.stdin })) {
    const { id, ...request } = JSON.parse(line);
    const options = { timeout: 600000, onprogress: (progress) => print({ id, progress }) };
    client.callTool(request, undefined, options).then(
      (result) => print({ id, result }),
      (error) => print({ id, result: { transportError: String(error) } }),
    );
  }
  await client.close();
}

main(...process.argv.slice(2));
