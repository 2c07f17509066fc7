// Gets a DPoP-bound token and calls the gateway, all with npm's openid-client. Prints each call's outcome.
import { createRequire } from "node:module";
import { json } from "node:stream/consumers";

const { packages, issuer, secret, asked, gateway, algorithms } = await json(process.stdin);
const client = await import(createRequire(`${packages}/`).resolve("openid-client"));

const configuration = await client.discovery(new URL(issuer), "dpop-agent", secret);
const newHandle = async (algorithm) => client.getDPoPHandle(configuration, await client.randomDPoPKeyPair(algorithm));
const outcomes = {};
for (const algorithm of algorithms) {
  const DPoP = await newHandle(algorithm);
  const { access_token } = await client.clientCredentialsGrant(configuration, asked, { DPoP });
  const call = (path, method, body, options) =>
    client.fetchProtectedResource(configuration, access_token, new URL(path, gateway), method, body, undefined, options).then(
      (response) => response.status,
      (error) => error.cause.map(({ scheme, parameters }) => [scheme, parameters.error ?? null]),
    );
  outcomes[algorithm] = [
    await call(`/v1/tasks/node:${algorithm}/checkpoints`, "POST", '{"state": 1}', { DPoP }),
    await call("/v1/tasks?limit=1", "GET", undefined, { DPoP }),
    await call("/v1/tasks", "GET", undefined, { DPoP: await newHandle("ES256") }),
    await call("/v1/tasks", "GET"),
  ];
}
console.log(JSON.stringify(outcomes));
