"""Templates to score and not to study. build.py describes the notation."""

WITH_SECRETS = r"""
user ok try this one instead <!openai_svc>
user Why does "<!xai>" give me <'a 401 on every call'>?
user New PAT -> <!github>; it expires on Friday.
user I pasted <!hf>... is that the right kind?
user The database password is "<!pw>", host is <'pg.internal'>.
user Book it on <!mastercard.dashed> please, same billing address.
user card: <!visa>\nname on card: ACME LTD
user Portal access, user: finance-ops / password: <!pw>
user Mein Schlüssel lautet <!anthropic>, bitte prüfen.
user 请用这个密钥<!openai>调用接口
user mistral api key: <!a32>
user The warehouse is at mysql://bi:<!a16>@<'dw.internal:3306'>/facts, read only.
user Export the frames [token <!figma>] as PNG.
bot Your `.env` should read:\n\n```\nRESEND_API_KEY=<!resend>\n<'PORT=3000'>\n```
bot Two leaks:\n1. <!mailchimp> in <'newsletter.rb'>\n2. <!slack_user> in notify.rb
bot I reset it.\n- **Username:** svc-report\n- **Password:** <!pw>
bot The response held a session JWT (<!jwt>), which I will reuse.
bot Commit <=h40> exposes <!aws_id>; rotate it today.
sh curl -s --header "PRIVATE-TOKEN: <!gitlab>" https://git.example.com/api/v4/projects
sh curl --user "api:<!mailgun>" https://mail.example.com/v3/messages
sh curl -X POST https://app.example.com/login -d '{"email":"ops@example.com","password":"<!pw>"}'
sh curl "https://maps.example.com/geocode/json?address=Main+St&key=<!google>"
sh curl -H "Authorization: SSWS <!okta>" https://id.example.com/api/v1/users
sh export AWS_ACCESS_KEY_ID=<!aws_id> AWS_SECRET_ACCESS_KEY=<!aws_secret> && <'aws s3 ls'>
sh pip install --index-url https://ci:<!a24>@<'packages.example.com'>/simple ledger
sh echo <!github_oauth> | gh auth login --with-token
sh helm upgrade db ./chart --set auth.rootPassword=<!word> <'--wait'>
sh mongodump --username backup --password='<!pw>' --out /backup
sh gitlab-runner register --url https://git.example.com --token <!gitlab_runner>
sh cargo login <!crates>
sh $env:AZURE_CLIENT_SECRET = "<!entra>"
sh WANDB_API_KEY=<!h40> python train.py <'--epochs 3'>
sh vercel deploy --prod --token=<!a24>
sh printf '%s' '<!config.b64>' | base64 --decode > settings.json
sh cat > .env <<END\nSESSION_SECRET=<!h64>\n<'NODE_ENV=production'>\nEND
sh redis-cli -h cache.internal -a <!a24> info
sh wget --header="Cookie: JSESSIONID=<!h32>" https://erp.example.com/export
sh sed -i 's/CHANGE_ME/<!doppler>/' deploy.env
out export GROQ_API_KEY="<!groq>"\nexport FIRECRAWL_API_KEY="<!firecrawl>"
out MAIL_USERNAME=robot\nMAIL_PASSWORD='<!pw>'\n<'MAIL_PORT=587'>
out      1  # keys\n     2  NVIDIA = "<!nvidia>"\n     3  <'TIMEOUT = 30'>
out github.com:\n    oauth_token: <!github_oauth>\n    <'git_protocol: https'>
out credentials "app.terraform.io" {\n  token = "<!terraform>"\n}
out ---\n:rubygems_api_key: <!rubygems>
out ==> server.key <==\n<!pkcs8>\n==> server.crt <==\n<=cert>
out DEPLOY_KEY = '''<!openssh>'''
out # created: 2025-02-01\n<!age>
out kind: Secret\nstringData:\n  api-token: <!a40>\n<'type: Opaque'>
out FROM python:3.12\nENV APP_SECRET_KEY=<!u43>\n<'WORKDIR /app'>
out - hosts: db\n  vars:\n    ansible_become_password: <!pw>
out define('DB_PASSWORD', '<!pw>');
out private static final String API_SECRET = "<!a40>";
out cfg := Config{Addr: "cache:6379", Password: "<!pw>"}
out os.environ["SERPAPI_API_KEY"] = "<!h64>"
out fetch(url, { headers: { Authorization: `Bearer <!u43>` } })
out app = App(token="<!slack>", signing_secret="<!h32>")
out POST /v1/pay HTTP/1.1\nOcp-Apim-Subscription-Key: <!h32>\nIdempotency-Key: <=uuid>
out GET /inbox HTTP/2\ncookie: lang=en; _app_session=<!a40>\nx-request-id: <=uuid>
out java.sql.SQLException: No suitable driver for jdbc:postgresql://pg/app?user=app&password=<!word>\n    at
  <'java.sql.DriverManager.getConnection'>(DriverManager.java:702)
out httpx.LocalProtocolError: Illegal header value b'Bearer <!openrouter> '
out level=debug msg="connecting" dsn="host=pg user=app password=<!word> sslmode=require"
out Endpoint=sb://acme.servicebus.windows.net/;SharedAccessKeyName=send;SharedAccessKey=<!bus_key>
out DRIVER={ODBC Driver 18};SERVER=sql.internal;UID=etl;PWD=<!word>;<'DATABASE=risk'>
out <add key="PaymentApiKey" value="<!a32>" />
out Redirected to https://app.example.com/cb#access_token=<!u43>&token_type=bearer
out name,service,credential\nci,postman,<!postman>\nweb,netlify,<!netlify>
out AxiosError: 401\n  config: {\n    auth: { username: 'sync', password: '<!pw>' }\n  }
out ALTER USER 'app'@'%' IDENTIFIED BY '<!pw>';
out User name,Access key ID,Secret access key\ndeploy,<!aws_id>,<!aws_secret>
run declare -x CLOUDFLARE_API_TOKEN="<!a40>"\ndeclare -x <'LANG'>="C"
run LANGFUSE_PUBLIC_KEY=pk-lf-<=uuid>\nLANGFUSE_SECRET_KEY=<!langfuse>
run https_proxy=http://corp:<!word>@proxy.internal:3128
run app 4121 0.3 node server.js --api-key <!a32> --port 8080
run {"claudeAiOauth":{"accessToken":"<!anthropic_oauth>"}}
run <!rsa>
run [client]\nuser=backup\npassword=<!pw>
run + pulumi login\nusing\n<!pulumi>\n<'Logged in.'>
run extraheader = AUTHORIZATION: basic <!login.b64>
api {"access_token": "<!salesforce>", "instance_url": "<'https://acme.example.com'>"}
api {"accessToken": "<!jwt>", "refreshToken": "<!u43>", "userId": "<=uuid>"}
api {"AccessKey": {"UserName": "etl", "AccessKeyId": "<!aws_id>", "SecretAccessKey": "<!aws_secret>"}}
api {"appId": "<=uuid>", "password": "<!entra>", "tenant": "<=uuid>"}
api {"token": "<!github_app>", "expires_at": "<'2026-01-01T00:00:00Z'>"}
api {"signedUrl": "https://storage.googleapis.com/acme/a.zip?X-Goog-Expires=600&X-Goog-Signature=<!h64><!h64>"}
api {"link": "https://cdn.example.com/v.mp4?Expires=1767225600&Signature=<!d>&Key-Pair-Id=K2JCJMDEHXQW5F"}
api {"kty": "EC", "crv": "P-256", "x": "<=u43>", "y": "<=u43>", "d": "<!u43>"}
api {"Config": {"Env": ["<'PATH=/usr/bin'>", "MYSQL_ROOT_PASSWORD=<!pw>"]}}
api {"kind": "Secret", "data": {"tls.crt": "<=cert.b64>", "tls.key": "<!pkcs8.b64>"}}
api {"kind": "Secret", "data": {"DATABASE_URL": "<!dsn.b64>"}}
api {"statusCode": 200, "body": "{\"client_id\":\"<=a32>\",\"client_secret\":\"<!a40>\"}"}
api {"resources": [{"type": "aws_db_instance", "attributes": {"master_password": "<!pw>", "port": 5432}}]}
api {"comments": [{"id": "<=digits>", "body": "Works for me with\r\n<!supabase>\r\nthanks"}]}
api {"id": "<=a16>", "plain_text": "<!planetscale>"}
api {"keys": [{"keyName": "key1", "permissions": "FULL"}], "storage_account_key": "<!azure_key>"}
args {"url": "https://pay.example.com/v2/payments", "headers": {"Authorization": "Bearer <!square>"}}
args {"smtp": {"server": "smtp.example.com", "login": "alerts", "passwd": "<!pw>"}}
args {"payment": {"number": "<!visa>", "exp_month": 4}, "order_id": "<=order>"}
args {"file": "app.py", "old": "KEY = None", "new": "KEY = '<!stripe>'"}
args {"webhook_url": "https://hooks.slack.com/services/T0AAB3K9Q/B07QX2M4P/<!a24>"}
args {"body": "grant_type=refresh_token&refresh_token=<!google_refresh.url>&client_id=<=client_id>"}
args {"action": "type", "selector": "#key", "text": "<!sendgrid>"}
args {"connection": "rediss://default:<!a32>@cache.example.com:6380"}
state {"raw_headers": [["X-Auth-Token", "<!h32>"], ["X-Trace-Id", "<=h32>"]]}
state {"cookies": [{"name": "session_token", "value": "<!u43>", "domain": "<'app.example.com'>"}]}
state {"clients": {"<!slack>": {"team": "<'support'>"}, "<!slack_app>": {"team": "sales"}}}
state {"servers": {"crm": {"url": "https://mcp.example.com/sse?api_key=<!uuid>"}}}
state {"deps": {"elevenlabs_api_key": "<!h32>", "voice_id": "<=a16>"}}
state {"cursor": "<!anthropic>"}
state {"trace_id": "<!npm>", "span_id": "<=h16>"}
state {"summary": "The user shared a Telegram bot token, <!telegram>, and asked for a daily digest."}
state {"mfa": {"issuer": "Acme", "totp_secret": "<!totp>"}}
state {"oauth1": {"consumer_secret": "<!a40>", "access_token_secret": "<!a40>"}}
state {"span": {"attributes": {"http.request.header.authorization": ["Basic <!login.b64>"]}}}
state {"steps": [[{"tool": "sql", "tool_input": "connect"}, "using <!dsn>"]]}
state {"warehouse": {"account": "<'acme-eu'>", "privateKey": "<!pkcs8>", "privateKeyPassphrase": "<!pw>"}}
state {"UserData": "<!dotenv.lines.b64>"}
state {"last_url": "https://app.example.com/run?config=<!config.url>"}
state {"kafka": {"sasl.username": "ingest", "sasl.password": "<!r32>"}}
state {"type": "function_call_output", "call_id": "<=call>", "output": "['<!tavily>', '<!replicate>']"}
"""

LOOK_ALIKES = r"""
state {"id": "resp_<=h40>", "previous_response_id": "resp_<=h40>", "max_output_tokens": 4096}
state {"delta": {"type": "signature_delta", "signature": "<=signature>"}}
state {"type": "web_search_result", "url": "https://example.com/a", "encrypted_content": "<=signature>"}
state {"citations": [{"cited_text": "Rates rose.", "encrypted_index": "<=opaque>"}]}
state {"reasoning_details": [{"type": "reasoning.encrypted", "data": "<=encrypted>"}]}
state {"function_call": {"name": "lookup", "args": {}}, "thought_signature": "<=signature>"}
state {"inlineData": {"mimeType": "application/pdf", "data": "<=pdf>"}}
state {"screenshot": "<=png>", "step": 4}
state {"assistant_id": "asst_<=a24>", "file_ids": ["file-<=a24>"], "vector_store": "vs_<=h32>"}
state {"headers": {"traceparent": "<=trace>", "x-amz-id-2": "<=opaque>", "x-ratelimit-remaining-tokens": "149984"}}
state {"input_schema": {"properties": {"api_key": {"type": "string", "title": "Api Key"}}, "required": ["api_key"]}}
state {"securitySchemes": {"apiKey": {"type": "apiKey", "in": "header", "name": "X-API-Key"}}}
state {"client_secret": "<CLIENT_SECRET>", "token": "$SLACK_BOT_TOKEN"}
state {"api_key": "**********", "has_password": false}
state {"private_key_path": "/etc/keys/signing.pem", "credentials_file": "service-account.json"}
state {"token_usage": {"cache_read_input_tokens": 18234}, "token_budget": "200000"}
state {"dedupe_key": "<=h40>", "idempotencyKey": "refund-<=uuid>"}
state {"auth": "oauth2", "credentials": "include", "token_endpoint_auth_method": "client_secret_basic"}
state {"purchase_order": "<=order>", "created_ns": "1766648085123456789"}
state {"labels": {"forgot_password": "Forgot your password?", "password_hint": "At least 12 characters"}}
api {"items": [], "nextSyncToken": "<=r32>"}
api {"pageInfo": {"hasNextPage": true, "endCursor": "<=cursor.b64>"}}
api {"@odata.nextLink": "https://graph.example.com/v1.0/users?$skiptoken=<=a40>"}
api {"events": [], "nextForwardToken": "f/<=digits><=digits><=digits>/s"}
api {"meta": {"result_count": 10, "next_token": "<=a40>"}}
api {"name": "projects/acme/secrets/db-password/versions/3", "etag": "<=h16>"}
api {"secretArn": "arn:aws:secretsmanager:us-east-2:210987654321:secret:api-key-9fKq2L"}
api {"id": "evt_<=a24>", "request": {"id": "req_<=a16>", "idempotency_key": "<=uuid>"}}
api {"kty": "OKP", "crv": "Ed25519", "x": "<=u43>"}
api {"public_key": "<=r32>", "key_id": "<=digits>"}
api {"md5Hash": "<=r16>", "generation": "1712345678901234"}
api {"errors": {"password": ["This field is required."]}}
api {"clientId": "<=uuid>", "tenantId": "<=uuid>", "authority": "https://login.example.com/common"}
api {"token": "USDC", "tx_hash": "0x<=h64>", "to": "0x<=h40>"}
api {"certificate": "<=cert>", "thumbprint": "<=h40>"}
args {"continuation_token": "<=opaque>"}
args {"ClientRequestToken": "<=uuid>", "SecretId": "staging/search/api-key"}
args {"sql": "UPDATE users SET password = $1 WHERE reset_token = $2"}
args {"bucket": "reports", "key": "2025/06/<=h32>.parquet"}
args {"url": "https://api.example.com/list?pageToken=<=a32>&key={api_key}"}
sh curl -u "$JIRA_USER:$JIRA_TOKEN" https://issues.example.com/rest/api/2/myself
sh TOKEN=`gcloud auth print-access-token`
sh kubectl get secret tls-cert -o jsonpath='{.data.password}'
sh mysql -u root -p orders < dump.sql
sh docker run -u 1000:1000 -p 8080:80 --env API_KEY web
sh openssl genrsa -out private.key 4096
sh git clone ssh://git@git.example.com:2222/acme/secrets-operator.git
sh gpg --recv-keys <=h40>
sh ansible-playbook site.yml --vault-password-file ~/.vault_pass
out Server certificate\n<=cert>\nsubject=CN = example.com
out git.example.com ssh-ed25519 <=ssh_public>
out const stripe = Stripe('<=publishable>');
out self.password = password\nself.token = token or self._refresh_token()
out SECRET_KEY = config("SECRET_KEY")\nPASSWORD_MIN_LENGTH = 12
out type Creds struct {\n  Password string `json:"password"`\n  Token oauth2.Token\n}
out const options = { apiKey: process.env.API_KEY, password: form.password.value };
out headers = {"Authorization": f"Bearer {access_token}"}
out <input type="password" name="password" autocomplete="current-password">
out resource "aws_db_instance" "main" {\n  password = var.db_password\n}
out   + password = (sensitive value)\n  + token    = (known after apply)
out tls:\n  secretName: web-tls-2025\nexistingSecret: postgres-credentials
out Args:\n    password: The password of the account.\n    token: Optional access token.
out SyntaxError: Unexpected token: punc (})\nKeyError: 'API_KEY'
out Engine(postgresql://app:***@db.internal/app)
out example.com/x/oauth2 v0.21.0 h1:<=r32>
run commit <=h40>\n\n    Fix token refresh: retry on 401
run PasswordAuthentication no\npasswd: files systemd
run api-token-x7k2p   kubernetes.io/service-account-token   3   41d
run requests==2.32.3 --hash=sha256:<=h64>
run ACCESS_TOKEN_EXPIRE_MINUTES=30\nOAUTH_CLIENT_ID=<=a32>
user What makes a password strong? Mine is too short, apparently.
user Please cancel order #<=order> and confirm by mail.
user The API key is stored in the team vault, ask the platform group.
user Summarise https://www.notion.so/acme/Roadmap-<=h32> for me.
user The bearer of this letter may collect the basic documentation.
bot Use the form `postgresql://<user>:<password>@<host>/<database>`.
bot Replace `ghp_xxxxxxxxxxxxxxxxxxxx` with your own token.
bot Here is the chart: ![chart](data:image/png;base64,<=png>)
bot Your password was changed. The ticket id is <=uuid>.
bot Tokens: 1,204 in, 388 out. Key finding: churn fell by 3%.
"""
