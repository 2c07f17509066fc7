"""Templates whose misses may be studied. build.py describes the notation."""

WITH_SECRETS = r"""
user Here's my key: <!openai>. <'Can you check why it gets a 429?'>
user use <!anthropic>, <'the old one was revoked'>
user Is `<!google>` restricted to Maps?
user The bot token (<!slack>) lacks chat:write, I think.
user Log in as ops-admin, the password is <!pw> and then open Billing.
user Charge my card <!visa.grouped>, exp 09/29, for order <=order>.
user my amex is <!amex>
user Staging login\nusername: qa-runner\npassword: <!pw>
user Push it with <!github_fine>!
user Our Cohere API key is <!a40>, please add it to the config.
user Post alerts to https://hooks.slack.com/services/T04AB12CD/B05EF34GH/<!a24> please
user Connect to mongodb+srv://reports:<!word>@<'cluster0.example.net'>/sales and count the orders.
user token for the workspace: **<!notion>**
bot I found a hard-coded key, "<!stripe>", in <'billing/config.py'>.
bot | Service | Key |\n|---|---|\n| Groq | <!groq> |\n| Replicate | <!replicate> |
bot Run this:\n```bash\nexport HF_TOKEN=<!hf>\n```
bot The account is ready. Temporary password: `<!pw>`
bot Created access key <!aws_id> with secret <!aws_secret> for the deploy user.
sh curl -H "Authorization: Bearer <!a40>" <'https://api.example.com/v2/claims'>
sh curl -u admin:<!word> https://ci.example.com/api/json
sh curl -H 'X-API-Key: <!h32>' https://api.example.com/rates
sh git clone https://x-access-token:<!github_app>@<'github.com/acme/ledger.git'>
sh PGPASSWORD='<!pw>' psql -h db.internal -U app -c 'select 1'
sh mysql -h db.internal -u root -p<!word> orders
sh docker login -u acme -p <!docker>
sh docker run -e POSTGRES_PASSWORD=<!word> -p 5432:5432 <'postgres:16'>
sh kubectl create secret generic db --from-literal=password=<!word>
sh aws configure set aws_secret_access_key <!aws_secret>
sh twine upload -u __token__ -p <!pypi> dist/*
sh curl https://api.telegram.org/bot<!telegram>/getUpdates
sh sshpass -p '<!pw>' ssh deploy@bastion.internal uptime
sh vault login <!vault>
sh az login --service-principal -u <=uuid> -p '<!entra>' --tenant <=uuid>
sh ./migrate --db-host db.internal --password <!word> <'--dry-run'>
sh echo <!dotenv.lines.b64> | base64 -d > .env
sh tailscale up --authkey=<!tailscale>
sh curl -d 'grant_type=client_credentials&client_id=<=a24>&client_secret=<!u43>' https://id.example.com/token
sh redis-cli -u redis://:<!a24>@cache.internal:6379/0 ping
out OPENAI_API_KEY=<!openai_old>\nTAVILY_API_KEY=<!tavily>\n<'LOG_LEVEL=debug'>
out DB_HOST=db.internal\nDB_PASSWORD=<!pw>\n<'DB_PORT=5432'>
out [default]\naws_access_key_id = <!aws_id>\naws_secret_access_key = <!aws_secret>\n<'region = eu-west-1'>
out //registry.example.com/:_authToken=<!npm>\nalways-auth=true
out machine api.example.com\n  login deploy\n  password <!a24>
out $ cat ~/.ssh/id_ed25519\n<!openssh>
out <=cert>\n<!rsa>
out kind: Secret\nmetadata:\n  name: <'orders-db'>\ndata:\n  password: <!pw.b64>
out services:\n  mq:\n    environment:\n      - RABBITMQ_DEFAULT_PASS=<!word>
out production:\n  adapter: postgresql\n  username: shop\n  password: "<!pw>"
out SECRET_KEY = '<!django>'\n<'DEBUG = False'>
out client = OpenAI(base_url="https://llm.example.com/v1", api_key="<!deepseek>")
out const stripe = require('stripe')('<!stripe_test>');
out conn = psycopg2.connect(host="db", user="etl", password="<!pw>")
out > GET /me HTTP/1.1\n> Authorization: Basic <!login.b64>\n> traceparent: <=trace>
out HTTP/1.1 200 OK\nSet-Cookie: sessionid=<!a32>; HttpOnly; Path=/\nETag: "<=h32>"
out Traceback (most recent call last):\n  File "db.py", line 9, in connect\nOperationalError: cannot reach
  postgresql://app:<!pw.url>@<'db.internal:5432'>/app
out HTTPError: 403 Client Error: Forbidden for url: https://api.example.com/v1/quote?symbol=ACME&apikey=<!h32>
out DEBUG request headers={'x-api-key': '<!a32>', 'x-request-id': '<=uuid>'}
out Server=tcp:sql.internal,1433;Database=crm;User ID=crm;Password=<!pw>;<'Encrypt=True'>
out DefaultEndpointsProtocol=https;AccountName=acmelogs;AccountKey=<!azure_key>;EndpointSuffix=core.windows.net
out spring.datasource.username=app\nspring.datasource.password=<!pw>
out <server><id>releases</id><username>ci</username><password><!word></password></server>
out provider "datadog" {\n  api_key = "<!h32>"\n  app_key = "<!h40>"\n}
out 10.0.0.8 - - "GET /ws?access_token=<!jwt> HTTP/1.1" 101 0
out diff --git a/app.py b/app.py\n-SENDGRID = "<!sendgrid>"\n+SENDGRID = <'os.environ'>["SENDGRID"]
out src/sync.js:14:const base = new Airtable({apiKey: '<!airtable>'})
out CREATE ROLE analyst WITH LOGIN PASSWORD '<!pw>';
out Settings(env='prod', jwt_secret='<!u43>', workers=4)
out Location: https://app.example.com/login?next=%2Fapi%3Ftoken%3D<!github_oauth>%26page%3D2
out users:\n- name: admin\n  user:\n    client-certificate-data: <=cert.b64>\n    client-key-data: <!rsa.b64>
run HOME=/home/app\nLANGSMITH_API_KEY=<!langsmith>\nPINECONE_API_KEY=<!pinecone>\nSHELL=/bin/sh
run TWILIO_AUTH_TOKEN="<!h32>"\nTWILIO_REGION="ie1"
run origin  https://oauth2:<!gitlab>@git.example.com/acme/api.git (fetch)
run Token created:\n<!databricks>
run {"auths": {"registry.example.com": {"auth": "<!login.b64>"}}}
run <!ec>
run [DEFAULT]\nsmtp_user = alerts\nsmtp_pass = <!word>
run Ready! Your webhook signing secret is <!whsec> (^C to quit)
run DISCORD_TOKEN=<!discord>\nGUILD_ID=<=digits>
api {"access_token": "<!google_access>", "refresh_token": "<!google_refresh>", "expires_in": 3599}
api {"Credentials": {"AccessKeyId": "<!aws_temp>", "SecretAccessKey": "<!aws_secret>",
 "SessionToken": "<!aws_session>"}}
api {"type": "service_account", "private_key": "<!pkcs8>\n", "client_id": "<=digits>"}
api {"Name": "<'prod/orders/db'>", "SecretString": "{\"username\":\"app\",\"password\":\"<!pw>\"}"}
api {"url": "https://acme.s3.amazonaws.com/q3.pdf?X-Amz-Expires=900&X-Amz-Signature=<!h64>"}
api {"download": "https://acme.blob.core.windows.net/c/a.csv?sv=2022-11-02&sp=r&sig=<!r32.url>"}
api {"web": {"client_id": "<=client_id>", "client_secret": "<!google_client>"}}
api {"kty": "RSA", "kid": "<=h16>", "n": "<=n>", "e": "AQAB", "d": "<!d>"}
api {"name": "ci", "token": "<!h40>", "id": "<=uuid>"}
api {"path": ".env", "encoding": "base64", "content": "<!dotenv.lines.b64>", "sha": "<=h40>"}
api {"env": [{"name": "DB_PASSWORD", "value": "<!pw>"}, {"name": "MODE", "value": "<'production'>"}]}
api {"error": {"message": "Invalid token <!linear>: expired", "request_id": "<=uuid>"}}
api {"item_id": "<=a32>", "access_token": "<!plaid>"}
api {"data": {"data": {"username": "batch", "password": "<!pw>"}}, "lease_duration": 0}
args {"url": "https://shop.example.com/admin/orders.json", "headers": {"X-Shopify-Access-Token": "<!shopify>"}}
args {"host": "sftp.example.com", "username": "feeds", "password": "<!pw>"}
args {"card_number": "<!mastercard>", "amount": 1200, "idempotency_key": "<=uuid>"}
args {"path": "config.toml", "content": "[search]\nendpoint = \"search.internal\"\napi_key = \"<!a32>\"\n"}
args {"url": "https://discord.com/api/webhooks/1187654321098765432/<!u43><!a24>", "text": "Deployed"}
args {"method": "POST", "body": "username=ops&password=<!pw.url>&remember=1"}
args {"code": "import requests\nrequests.get(url, auth=('bot', '<!atlassian>'))"}
args {"broker": "amqps://worker:<!a16>@mq.internal/jobs"}
state {"headers": [["accept", "<'application/json'>"], ["authorization", "Token <!h40>"]]}
state {"request": {"headers": [{"name": "Cookie", "value": "theme=dark; sid=<!u43>"}]}}
state {"rate_limits": {"<!openai>": 12, "<!openai>": 40}}
state {"mcpServers": {"search": {"command": "npx", "env": {"BRAVE_API_KEY": "<!a32>"}}}}
state {"configurable": {"thread_id": "<=uuid>", "azure_openai_api_key": "<!h32>"}}
state {"next_page_token": "<!github>", "page": 2}
state {"idempotency_key": "<!stripe_limited>"}
state {"memory": ["User prefers metric units", "Their OpenRouter key is <!openrouter>"]}
state {"session": {"user": "u-17", "id_token": "<!jwt>"}}
state {"llm": {"model": "sonar", "apiKey": "<!perplexity>", "max_tokens": 512}}
state {"webhook": {"id": "<=uuid>", "secret": "<!h64>"}}
state {"argv": ["deploy", "--token", "<!a32>", "<'--verbose'>"]}
state {"type": "thinking", "thinking": "I will retry with <!digitalocean> instead.", "signature": "<=signature>"}
state {"keystore": {"path": "/etc/app/store.p12", "passphrase": "<!word>"}}
state {"attachment": "<!config.b64>"}
state {"redirect": "https://db-ui.example.com/?dsn=<!dsn.url>"}
state {"scratchpad": "Action: hubspot\nAction Input: {\"key\": \"<!hubspot>\"}\nObservation: ok"}
state {"storage": {"encryption_key": "<!r32>", "key_id": "<=uuid>"}}
state {"observability": ["<!grafana>", "<!newrelic>", "<!sentry>"]}
"""

LOOK_ALIKES = r"""
state {"id": "<=completion>", "system_fingerprint": "fp_<=h16>", "usage": {"prompt_tokens": 812, "total_tokens": 990}}
state {"id": "<=msg>", "content": [{"type": "thinking", "thinking": "Check totals.", "signature": "<=signature>"}]}
state {"type": "redacted_thinking", "data": "<=signature>"}
state {"type": "reasoning", "id": "rs_<=h40>", "encrypted_content": "<=encrypted>"}
state {"parts": [{"text": "Done.", "thoughtSignature": "<=opaque>"}]}
state {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "<=png>"}}
state {"type": "image_url", "image_url": {"url": "data:image/jpeg;base64,<=jpeg>"}}
state {"thread_id": "<=uuid>", "checkpoint_ns": "tools:<=uuid>", "run_id": "<=ulid>"}
state {"headers": [["Idempotency-Key", "<=a32>"], ["If-None-Match", "W/\"<=h32>\""]]}
state {"name": "login", "parameters": {"properties": {"password": {"type": "string", "description": "Your password"}}}}
state {"api_key": "${OPENAI_API_KEY}", "password": "{{ vault_db_password }}"}
state {"api_key": null, "password": "", "use_token": true}
state {"lc": 1, "type": "secret", "id": ["ANTHROPIC_API_KEY"]}
state {"secret_name": "prod/payments/stripe", "api_key_env": "STRIPE_API_KEY"}
state {"eos_token": "<|endoftext|>", "pad_token": "[PAD]", "tokenizer": "cl100k_base"}
state {"cache_key": "<=h64>", "partition_key": "tenant#<=uuid>"}
state {"token_endpoint": "https://id.example.com/oauth2/token", "token_type": "Bearer"}
state {"logprobs": [{"token": "Hello", "logprob": -0.1}, {"token": " password", "logprob": -2.5}]}
state {"order_number": "<=order>", "status": "shipped"}
state {"password_policy": {"min_length": 12}, "password_changed_at": "2025-03-04T10:00:00Z"}
api {"files": [], "nextPageToken": "<=opaque>"}
api {"Reservations": [], "NextToken": "<=cursor.b64>"}
api {"ok": true, "response_metadata": {"next_cursor": "<=cursor.b64>"}}
api {"Contents": [{"Key": "exports/<=uuid>.csv", "ETag": "\"<=h32>\""}], "NextContinuationToken": "<=opaque>"}
api {"ARN": "arn:aws:secretsmanager:eu-west-1:123456789012:secret:prod/db-Ab3xYz", "VersionId": "<=uuid>"}
api {"id": "pi_<=a24>", "customer": "cus_<=a16>", "card": {"last4": "4242", "fingerprint": "<=a16>"}}
api {"publishableKey": "<=publishable>"}
api {"keys": [{"kty": "RSA", "use": "sig", "kid": "<=u43>", "n": "<=n>", "e": "AQAB"}]}
api {"sha": "<=h40>", "node_id": "C_kwDO<=a40>", "author": {"login": "build-bot"}}
api {"error": "invalid_token", "error_description": "The access token expired"}
api {"key": "PAY-1432", "fields": {"summary": "Password reset email is not sent"}}
api {"client_id": "<=client_id>", "scope": "openid email"}
api {"KeyId": "<=uuid>", "KeyUsage": "ENCRYPT_DECRYPT", "KeySpec": "SYMMETRIC_DEFAULT"}
api {"version": "4.17.21", "integrity": "<=integrity>"}
api {"encoding": "base64", "content": "<=note.b64>"}
args {"page_token": "<=a40>", "page_size": 50}
args {"ClientToken": "<=uuid>", "InstanceType": "t3.micro"}
args {"query": "how to rotate a bearer token without downtime"}
args {"spreadsheet_id": "1<=u43>", "range": "A1:D20"}
args {"headers": {"Authorization": "Bearer YOUR_API_KEY"}}
sh curl -H "Authorization: Bearer $GITHUB_TOKEN" https://api.github.com/user
sh export DB_PASSWORD=$(vault kv get -field=password secret/db)
sh git checkout <=h40> && mkdir -p build/output
sh docker pull registry.example.com/api@sha256:<=h64>
sh echo "$PASSWORD" | docker login -u ci --password-stdin
sh grep -rn "password=" src/ | head
sh psql postgresql://reader@db.internal:5432/app
sh ssh -p 2222 -i ~/.ssh/id_rsa deploy@host.internal
sh aws secretsmanager get-secret-value --secret-id prod/orders/db
out <=cert>
out <=public>
out ssh-ed25519 <=ssh_public> deploy@ci
out password = getpass.getpass("Password: ")\nif not check_password(user, password):\n    raise AuthError()
out api_key = os.environ["OPENAI_API_KEY"]\nclient = OpenAI(api_key=api_key)
out interface Login {\n  password: string;\n  accessToken?: string;\n}
out def connect(host: str, password: str | None = None, token: Optional[str] = None): ...
out const token = req.headers.authorization.split(' ')[1];
out OPENAI_API_KEY=your-api-key-here\nDB_PASSWORD=\nSLACK_TOKEN=<your token>
out env:\n  NPM_TOKEN: ${{ secrets.NPM_TOKEN }}
out valueFrom:\n  secretKeyRef:\n    name: orders-db\n    key: password
out FATAL: password authentication failed for user "app"
out INFO trace_id=<=h32> span_id=<=h16> tokens=1532 auth=ok
out DATABASE_URL=postgres://${DB_USER}:${DB_PASSWORD}@db:5432/app
out WWW-Authenticate: Bearer realm="api", error="invalid_token"
out Password: ********\nAuthorization: [REDACTED]
run <=h64>  release.tar.gz
run PWD=/srv/app\nSSH_AUTH_SOCK=/tmp/ssh-agent.sock\nTOKENIZERS_PARALLELISM=false
run tests/test_auth.py::test_password_reset_token_expires PASSED
run ED25519 key fingerprint is SHA256:<=fingerprint>.
run POSTGRES_PASSWORD_FILE=/run/secrets/db_password
user I forgot my password. Can you send a reset link?
user Where is order <=order>? It was due on Monday.
user My password is expired and the token is invalid.
user Use sk-learn for the task-classification-baseline-experiment-results notebook.
user See https://docs.google.com/document/d/1<=u43>/edit for the plan.
bot Keys start with `sk-ant-` and GitHub tokens with `ghp_`. Never commit them.
bot Basic authentication sends credentials on each request; Bearer tokens expire.
bot The secret: consistency. Your request id is req_<=a24>.
bot I refunded the card ending in 4242, reference <=ulid>.
bot Set `api_key="sk-..."` and try again.
"""
