// npm's oidc-provider over HTTPS on loopback: `node provider.mjs SETTINGS.json`. tests/oidc/harness.py writes those.
import { generateKeyPairSync, randomBytes } from "node:crypto";
import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import { createRequire } from "node:module";
import { text } from "node:stream/consumers";

const settings = JSON.parse(readFileSync(process.argv[2], "utf8"));
const { Provider, errors } = await import(createRequire(`${settings.packages}/`).resolve("oidc-provider"));

const provider = new Provider(settings.issuer, {
  clients: settings.clients,
  jwks: { keys: [generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" })] },
  cookies: { keys: [randomBytes(32).toString("hex")] },
  clientAuthMethods: ["client_secret_basic", "client_secret_post", "self_signed_tls_client_auth", "none"],
  enabledJWA: { dPoPSigningAlgValues: ["ES256", "PS256", "Ed25519", "EdDSA"] },
  pkce: { required: () => true },
  findAccount: (_, accountId) => ({ accountId, claims: () => ({ sub: accountId }) }),
  extraTokenClaims: (_, token) => settings.claims[token.accountId ?? token.clientId],
  // Its own pages load a font from another site, so this file has plain ones.
  renderError: (ctx, out) => void (ctx.body = out),
  features: {
    devInteractions: { enabled: false },
    clientCredentials: { enabled: true },
    dPoP: { enabled: true, ...(settings.dpopNonces && { nonceSecret: randomBytes(32), requireNonce: () => true }) },
    mTLS: {
      enabled: true,
      certificateBoundAccessTokens: true,
      selfSignedTlsClientAuth: true,
      getCertificate: (ctx) => ctx.socket.getPeerX509Certificate(),
    },
    resourceIndicators: {
      enabled: true,
      getResourceServerInfo(_, resource) {
        if (!settings.resources.includes(resource)) throw new errors.InvalidTarget();
        return { scope: settings.scope, audience: resource, accessTokenFormat: "jwt" };
      },
    },
  },
});

// Anyone may sign in under any name, and consents to whatever the client asks.
async function interact(request, response) {
  const { prompt, params, session } = await provider.interactionDetails(request, response);
  if (prompt.name === "login" && request.method === "GET") {
    response.setHeader("content-type", "text/html");
    return response.end(
      '<!doctype html><title>Provider</title><link rel="icon" href="data:,">' +
        '<form method="post"><label>Name <input name="name"></label><button>Sign in</button></form>',
    );
  }
  const accountId = new URLSearchParams(await text(request)).get("name") ?? session.accountId;
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  for (const resource of [params.resource ?? []].flat()) grant.addResourceScope(resource, params.scope);
  const result = { login: { accountId }, consent: { grantId: await grant.save() } };
  return provider.interactionFinished(request, response, result);
}

const issued = {};
provider.on("grant.success", ({ oidc: { client } }) => (issued[client.clientId] = (issued[client.clientId] ?? 0) + 1));
provider.on("server_error", (_, error) => console.error(error));

const protocol = provider.callback();
const tls = { cert: readFileSync(settings.certificate), key: readFileSync(settings.key) };
// A client's certificate is asked for and never required. Only the one that a token is bound to matters.
createServer({ ...tls, requestCert: true, rejectUnauthorized: false }, (request, response) => {
  if (request.url === "/issued") return response.end(JSON.stringify(issued));
  if (!request.url.startsWith("/interaction/")) return protocol(request, response);
  return interact(request, response).catch((error) => response.writeHead(400).end(String(error)));
}).listen(settings.port, "127.0.0.1");
