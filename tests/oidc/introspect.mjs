// Introspects with npm's openid-client. Reads {packages, endpoint, calls} and prints each call's answer or error.
import { createRequire } from "node:module";
import { json } from "node:stream/consumers";

const { packages, endpoint, calls } = await json(process.stdin);
const client = await import(createRequire(`${packages}/`).resolve("openid-client"));

const ways = {
  basic: client.ClientSecretBasic,
  post: client.ClientSecretPost,
  bearer: (identity) => (_server, _client, _body, headers) => headers.set("authorization", `Bearer ${identity}`),
};
const server = { issuer: new URL(endpoint).origin, introspection_endpoint: endpoint };
const outcomes = [];
for (const { way, identity, token } of calls) {
  const configuration = new client.Configuration(server, "urn:tool server", undefined, ways[way](identity));
  const asked = client.tokenIntrospection(configuration, token, { token_type_hint: "access_token" });
  outcomes.push(await asked.catch((error) => ({ thrown: error.code, status: error.status })));
}
console.log(JSON.stringify(outcomes));
