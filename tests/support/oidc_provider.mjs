// A real OIDC provider on loopback. Its arguments are the folder that npm installed it in, and the client's secret.
// A login name is the subject, with the verified address NAME@example.com. "SUBJECT?claim=value" sets other claims.
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { pathToFileURL } from "node:url";

const [folder, secret] = process.argv.slice(2);
const { default: Provider } = await import(pathToFileURL(`${folder}/node_modules/oidc-provider/lib/index.js`));
const server = createServer();
await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve));
const issuer = `http://127.0.0.1:${server.address().port}`;
const otherClaims = new Map();

const provider = new Provider(issuer, {
  // A native client may come back to any port of loopback, so one provider serves every server of the tests.
  clients: [{
    client_id: "skyplan",
    client_secret: secret,
    application_type: "native",
    redirect_uris: ["http://127.0.0.1/login/oidc/callback"],
  }],
  claims: { email: ["email", "email_verified"], profile: ["preferred_username"] },
  cookies: { keys: ["for tests"] },
  pkce: { required: () => true },
  // Its own pages load fonts from another host.
  features: { devInteractions: { enabled: false } },
  renderError: (context, problem) => { context.body = problem; },
  findAccount: (_, sub) => ({
    accountId: sub,
    claims: () => ({ sub, email: `${sub}@example.com`, email_verified: true, ...otherClaims.get(sub) }),
  }),
});

async function logIn(request, response) {
  const { params } = await provider.interactionDetails(request, response);
  if (request.method === "GET") {
    response.setHeader("Content-Type", "text/html");
    response.end('<title>Provider</title><form method="post"><input name="login"><button>Sign in</button></form>');
    return;
  }
  const [accountId, claims] = new URLSearchParams(await text(request)).get("login").split("?");
  otherClaims.set(accountId, Object.fromEntries(new URLSearchParams(claims)));
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  await provider.interactionFinished(request, response, { login: { accountId }, consent: { grantId: await grant.save() } });
}

const handle = provider.callback();
server.on("request", (request, response) => (request.url.startsWith("/interaction/") ? logIn : handle)(request, response));
console.log(issuer);
