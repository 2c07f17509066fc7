// Gives the page's challenge to the browser's WebAuthn prompt, and sends the form with the answer.
const field = document.getElementById("credential");
const button = document.getElementById("use-passkey");
const problem = document.getElementById("passkey-problem");

const PROBLEMS = {
  NotAllowedError: "The prompt was cancelled or timed out, or this device lacks your passkey or a screen lock. Nothing was sent; try again.",
  SecurityError: "The browser refuses passkeys at this address. Open the console at its console.url, by host name and with a trusted certificate.",
};

const bytes = (text) => Uint8Array.from(atob(text.replaceAll("-", "+").replaceAll("_", "/")), (char) => char.charCodeAt(0));
const base64url = (buffer) => btoa(String.fromCharCode(...new Uint8Array(buffer))).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");

function report(message) {
  problem.textContent = message;
  problem.hidden = false;
}

function ask() {
  const publicKey = JSON.parse(field.dataset.options);
  publicKey.challenge = bytes(publicKey.challenge);
  for (const named of publicKey.allowCredentials ?? [publicKey.user]) named.id = bytes(named.id);
  return publicKey.user ? navigator.credentials.create({ publicKey }) : navigator.credentials.get({ publicKey });
}

async function answer(event) {
  event.preventDefault();
  button.disabled = problem.hidden = true;
  try {
    const made = (await ask()).response;
    const names = ["clientDataJSON", "attestationObject", "authenticatorData", "signature"].filter((name) => made[name]);
    field.value = JSON.stringify({ response: Object.fromEntries(names.map((name) => [name, base64url(made[name])])) });
    field.form.submit();
  } catch (error) {
    report(PROBLEMS[error.name] ?? `The browser could not use a passkey (${error.name}). Try again, or use another device.`);
    button.disabled = false;
    button.focus();
  }
}

if (window.PublicKeyCredential && navigator.credentials) {
  field.form.addEventListener("submit", answer);
  button.disabled = false;
} else {
  report("This browser cannot use passkeys. Open the console in a current browser, over HTTPS or at localhost.");
}
