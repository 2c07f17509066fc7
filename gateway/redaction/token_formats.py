"""Tokens that their own format gives away.

A format is a kind, a prefix, a body and an example. Prefixes are RE2, short and nearly literal. Bodies are looser than
the provider's current length, since providers lengthen their tokens. In an example, `<a36>` stands for 36 random
characters: a letters and digits, w those with `-` and `_`, b base64, h hex, H capital hex, u capitals and digits,
l small letters and digits, d digits. `<uuid>` is a UUID.
"""

from typing import Literal, NamedTuple


class TokenFormat(NamedTuple):
    kind: str
    prefix: str
    body: str
    example: str
    # "anywhere": even glued to a word. "alone": so like an id that it counts only outside ids and their fields.
    stands: Literal["anywhere", "at_word_start", "alone"] = "at_word_start"


def _run(characters: str, least: int) -> str:
    return f"[{characters}]{{{least},}}+"


def _alnum(least: int) -> str:
    return _run("A-Za-z0-9", least)


def _word(least: int) -> str:
    return _run(r"\w-", least)


def _hex(least: int) -> str:
    return _run("0-9a-fA-F", least) + "(?![A-Za-z])"


def _base64(least: int) -> str:
    return _run(r"\w+/-", least) + "={0,2}"


def _dotted(least: int) -> str:
    return _word(least) + r"(?:\.[\w-]{6,}+)*+"


_UUID = "[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_END = "(?![A-Za-z0-9])"
_T = TokenFormat

# fmt: off
TOKEN_FORMATS = (
    # This gateway, and open standards
    _T("gateway_lease", "cgl_", _word(43), "cgl_<w43>", "anywhere"),
    _T("jwt", "eyJ|eyAi|ewog", r"[\w-]{8,4096}+={0,2}\.(?:e[wy][\w-]{6,}+|e30)={0,2}(?:\.[\w-]*+)?",
       "eyJhbGciOiJFZERTQSJ9.eyJ<w60>.<w86>"),
    _T("jwt", "eyJ", r"[\w-]{8,4096}+\.[\w-]{0,1024}+\.[\w-]{12,64}+\.[\w-]{8,}+(?:\.[\w-]++)?",
       "eyJhbGciOiJkaXIifQ..<w16>.<w80>.<w22>"),
    _T("jwt", "eyJhbGci|eyJ0eXAi|eyJraWQi", r"[\w-]{4,4096}+\.[\w-]{4,4096}+\.[\w-]{16,}+",
       "eyJhbGci<a12>.<a40>.<w43>", "anywhere"),
    _T("paseto", r"v[1-4]\.(?:local|public)\.", _dotted(40), "v4.local.<w120>"),
    _T("age_key", "AGE-SECRET-KEY-1", _alnum(50), "AGE-SECRET-KEY-1<u58>"),
    # Clouds and hosting
    _T("aws_access_key_id", "AKIA|ASIA|ABIA|ACCA", "[A-Z0-9]{16}" + _END, "AKIA<u16>"),
    _T("aws_session_token", "IQoJb3JpZ2lu|F[wQ]oGZXIvYXdz|AQoDYXdz", _base64(60), "IQoJb3JpZ2luX2Vj<b300>"),
    _T("aws_bedrock_key", "ABSK|bedrock-api-key-", _base64(60), "ABSKQmVkcm9ja0FQSUtleS<b100>"),
    _T("aws_appsync_key", "da2-", "[a-z0-9]{26}" + _END, "da2-<l26>"),
    _T("amazon_mws_token", r"amzn\.mws\.", _UUID, "amzn.mws.<uuid>"),
    _T("amazon_oauth_token", r"Atz[ar]\|", _word(40), "Atzr|<w200>"),
    _T("google_api_key", "AIza", _word(30), "AIza<w35>", "anywhere"),
    _T("google_oauth_secret", "GOCSPX-", _word(20), "GOCSPX-<w28>"),
    _T("google_access_token", r"ya29\.", r"(?:[a-z]\.)?" + _dotted(20), "ya29.<w120>"),
    _T("google_refresh_token", "1//0", _word(30), "1//0<w90>"),
    _T("firebase_server_key", r"AAAA[\w-]{7}:APA91", _word(100), "AAAA<a7>:APA91b<w134>"),
    _T("alibaba_access_key_id", "LTAI", "[A-Za-z0-9]{12,26}" + _END, "LTAI<a20>"),
    _T("tencent_secret_id", "AKID", "[A-Za-z0-9]{32}" + _END, "AKID<a32>"),
    _T("yandex_api_key", "AQVN", r"[\w-]{35,38}(?![\w+/-])", "AQVN<a36>"),
    _T("yandex_oauth_token", "y[0-3]_", "[A_]" + _word(48), "y0_AgAAAA<w52>"),
    _T("digitalocean_token", "do[opr]_v1_", _alnum(40), "dop_v1_<h64>"),
    _T("cloudflare_token", "cf(?:k|ut|at)_", _alnum(40), "cfut_<a48>"),
    _T("cloudflare_origin_key", r"v1\.0-", "[0-9a-f]{24}-" + _hex(100), "v1.0-<h24>-<h146>"),
    _T("heroku_token", "HRKU-", _word(30), "HRKU-AA<w58>"),
    _T("fly_token", "fo1_|fm[12][ar]?_", _base64(40), "fm2_<b120>"),
    _T("vercel_token", "vc[piark]_", _alnum(24), "vcp_<a56>"),
    _T("vercel_blob_token", "vercel_blob_rw_", _word(30), "vercel_blob_rw_<a16>_<a30>"),
    _T("netlify_token", "nf[pcoub]_", _alnum(30), "nfp_<a36>"),
    _T("render_key", "rnd_", _alnum(24), "rnd_<a28>"),
    _T("scalingo_token", "tk-us-", _word(40), "tk-us-<w48>"),
    _T("deno_token", "dd[po]_", _alnum(36), "ddp_<a36>"),
    _T("openshift_token", "sha256~", _word(43), "sha256~<w43>"),
    _T("tailscale_key", "tskey-", _word(20), "tskey-auth-<a12>-<a32>"),
    _T("akamai_token", "akab-", "[a-z0-9]{16}-[a-z0-9]{16}(?![a-z0-9]|\\.luna)", "akab-<l16>-<l16>"),
    # Secret stores and identity
    _T("vault_token", r"hv[sbr]\.", _word(24), "hvs.<w90>"),
    _T("doppler_token", r"dp\.(?:pt|st|ct|sa|said|scim|audit)\.", r"(?:[\w-]{1,35}\.)?" + _alnum(36),
       "dp.st.dev.<a43>"),
    _T("onepassword_token", "ops_eyJ", _base64(60), "ops_eyJ<a250>"),
    _T("onepassword_secret_key", "A3-", "[A-Z0-9]{6}(?:-[A-Z0-9]{5,11}){4,5}", "A3-<u6>-<u6>-<u5>-<u5>-<u5>-<u5>"),
    _T("pulumi_token", "pul-", _hex(40), "pul-<h40>"),
    _T("ory_token", "ory_(?:pat|at|rt|st|wak)_", _dotted(24), "ory_pat_<a32>"),
    _T("stytch_secret", "secret-(?:live|test)-", _base64(30), "secret-live-<w35>="),
    _T("infisical_token", r"st\.[0-9a-f]{8}", r"[0-9a-f-]{16,28}\.[0-9a-f]{32}(?:\.[0-9a-f]{32})?",
       "st.<uuid>.<h32>.<h32>"),
    # Models and agent tooling
    _T("anthropic_key", "sk-ant-(?:api|admin|oat|ort|sid)", _word(16), "sk-ant-api03-<w93>AA", "anywhere"),
    _T("anthropic_key", "sk-ant-", _word(16), "sk-ant-<w40>"),
    _T("openrouter_key", "sk-or-", _word(30), "sk-or-v1-<h64>"),
    _T("langfuse_key", "sk-lf-", _word(30), "sk-lf-<uuid>"),
    _T("openai_key", "sk-(?:proj|svcacct|admin|None)-", _word(16), "sk-proj-<w74>T3BlbkFJ<w74>"),
    _T("openai_key", "sk-", _word(20), "sk-<a20>T3BlbkFJ<a20>"),
    _T("huggingface_token", "hf_|api_org_", _alnum(30), "hf_<a34>"),
    _T("groq_key", "gsk_", _alnum(40), "gsk_<a52>"),
    _T("xai_key", "xai-", _alnum(40), "xai-<a80>"),
    _T("perplexity_key", "pplx-", _alnum(40), "pplx-<a48>"),
    _T("replicate_token", "r8_", _word(35), "r8_<a37>"),
    _T("fireworks_key", "fw_", _alnum(22), "fw_<a24>"),
    _T("together_key", "tgp_v1_", _word(40), "tgp_v1_<w43>"),
    _T("cerebras_key", "csk-", _alnum(40), "csk-<l48>"),
    _T("nvidia_key", "nvapi-", _word(50), "nvapi-<w64>"),
    _T("anyscale_key", "esecret_", _alnum(20), "esecret_<l26>"),
    _T("runpod_key", "rpa_", _alnum(40), "rpa_<a46>"),
    _T("voyage_key", "pa-", r"(?=[\w-]{0,42}[A-Z])[\w-]{43}(?![\w-])", "pa-V<w42>", "alone"),
    _T("jina_key", "jina_", _word(50), "jina_<h32><w28>"),
    _T("elevenlabs_key", "sk_", _alnum(32), "sk_<h48>"),
    _T("langsmith_key", "lsv2_(?:pt|sk)_|ls__", _word(30), "lsv2_pt_<h32>_<h10>"),
    _T("llamacloud_key", "llx-", _alnum(40), "llx-<a48>"),
    _T("pinecone_key", "pcsk_", _word(40), "pcsk_<a6>_<a63>"),
    _T("tavily_key", "tvly-", _word(24), "tvly-dev-<a32>"),
    _T("firecrawl_key", "fc-", _hex(32), "fc-<h32>", "alone"),
    _T("e2b_key", "e2b_", _hex(32), "e2b_<h40>"),
    _T("browserbase_key", "bb_(?:live|test)_", _word(20), "bb_live_<w27>"),
    _T("apify_token", "apify_api_", _alnum(30), "apify_api_<a36>"),
    _T("wandb_key", "wandb_v1_", _word(40), "wandb_v1_<a77>"),
    _T("logfire_token", "pylf_v[0-9]_", _word(30), "pylf_v1_us_<a44>"),
    # Code hosting and builds
    _T("github_token", "gh[pousr]_", _alnum(30) + r"(?:_[A-Za-z0-9]{20,}+)?", "ghp_<a36>", "anywhere"),
    _T("github_token", "gh[pousr]_", _alnum(20), "gho_<a20>"),
    _T("github_token", "github_pat_", _run(r"\w", 30), "github_pat_<a22>_<a59>", "anywhere"),
    _T("gitlab_token", "glpat-", _word(20) + r"(?:\.[0-9a-z]{2}(?=\.))?(?:\.[0-9a-z]{9}\b)?",
       "glpat-<w20>", "anywhere"),
    _T("gitlab_token", "gl(?:dt|rt|ptt|cbt|ft|ffct|imt|oas|soat|agent|wt)-", _dotted(20), "glrt-<w20>"),
    _T("gitlab_token", "GR1348941", _word(20), "GR1348941<w20>"),
    _T("atlassian_token", "AT[AC]TT3", _word(40) + "(?:=[0-9A-Za-z]{8})?", "ATATT3xFfGF0<w170>=<H8>"),
    _T("bitbucket_token", "ATBB|BBDC-", _base64(28), "ATBB<a32>"),
    _T("sourcegraph_token", "sgp_", _word(40), "sgp_<h16>_<h40>"),
    _T("circleci_token", "CCI(?:PAT|PRJ)_", _word(40), "CCIPAT_<a22>_<h40>"),
    _T("buildkite_token", "bk(?:ua|aa|ct|ar)_", _alnum(40), "bkua_<h40>"),
    _T("harness_token", r"[ps]at\.", r"[\w-]{22}\.[0-9a-f]{24}\." + _alnum(20), "pat.<a22>.<h24>.<a20>"),
    _T("sonar_token", "sq[upa]_", _hex(40), "squ_<h40>"),
    _T("snyk_token", r"snyk_[us]at\.", _word(6) + r"(?:\.[\w-]{6,}+)++", "snyk_uat.<h8>.<w60>"),
    _T("octopus_key", "API-", "(?=[0-9]{0,36}[A-Z])[A-Z0-9]{26,36}" + _END, "API-K<u29>", "alone"),
    _T("prefect_key", "pn[ub]_", _alnum(36), "pnu_<a36>"),
    _T("infracost_key", "ico-", _alnum(32), "ico-<a32>"),
    _T("readme_key", "rdme_", _alnum(60), "rdme_<l70>"),
    _T("postman_key", "PMA[KT]-", _word(26), "PMAK-<h24>-<h34>"),
    # Packages
    _T("npm_token", "npm_", _alnum(30), "npm_<a36>"),
    _T("pypi_token", "pypi-Ag", _word(40), "pypi-AgEIcHlwaS5vcmc<w120>"),
    _T("rubygems_key", "rubygems_", _hex(40), "rubygems_<h48>"),
    _T("nuget_key", "oy2", "[a-z0-9]{43}" + _END, "oy2<l43>"),
    _T("crates_token", "cio", "(?=[a-z]{0,31}[A-Z0-9])[A-Za-z0-9]{32}" + _END, "cio7<a31>", "alone"),
    _T("docker_token", "dckr_[po]at_", _word(20), "dckr_pat_<w27>"),
    _T("artifactory_token", "AKCp|cmVmdGtu", _alnum(50), "AKCp<a69>"),
    _T("clojars_token", "CLOJARS_", _alnum(60), "CLOJARS_<h60>"),
    # Payments and commerce
    _T("stripe_key", "[sr]k_(?:live|test|prod)_", _alnum(10), "sk_live_<a99>"),
    _T("webhook_secret", "whsec_", _run("A-Za-z0-9+/", 20) + "={0,2}", "whsec_<a32>"),
    _T("square_token", "sq0(?:atp|csp|csb)-", _word(22), "sq0atp-<w22>"),
    _T("square_token", "EAAA", r"[\w-]{60}(?![\w+/=-])", "EAAA<w60>"),
    _T("braintree_token", r"access_token\$(?:production|sandbox)\$", r"[a-z0-9]{16}\$[0-9a-f]{32}",
       "access_token$production$<l16>$<h32>"),
    _T("plaid_token", "access-(?:sandbox|development|production)-", _UUID, "access-production-<uuid>"),
    _T("razorpay_key", "rzp_(?:live|test)_", _alnum(14), "rzp_live_<a14>"),
    _T("flutterwave_key", "FLWSECK", _word(12), "FLWSECK_TEST-<h32>-X"),
    _T("paddle_key", "pdl_(?:live|sdbx)_apikey_", _word(40), "pdl_live_apikey_<l26>_<a22>_<a3>"),
    _T("mercadopago_token", "APP_USR-", r"\d{10,20}-\d{6}-[0-9a-f]{32}-\d++", "APP_USR-<d16>-<d6>-<h32>-<d9>"),
    _T("polar_token", "polar_(?:oat|pat|at)_", _alnum(30), "polar_oat_<a43>"),
    _T("shopify_token", "shp(?:at|ca|pa|ss|ua)_", _alnum(32), "shpat_<h32>"),
    _T("woocommerce_secret", "cs_", "[0-9a-f]{40}" + _END, "cs_<h40>", "alone"),
    _T("shippo_token", "shippo_(?:live|test)_", _hex(40), "shippo_live_<h40>"),
    _T("easypost_key", "EZ[AT]K", _alnum(54), "EZAK<a54>"),
    _T("duffel_token", "duffel_(?:live|test)_", _word(40), "duffel_live_<w43>"),
    # Chat and mail
    _T("slack_token", r"xoxe\.xox[bp]-|xox[abeprsoc]-", _word(10), "xoxb-<d12>-<d13>-<a24>", "anywhere"),
    _T("slack_token", "xapp-[0-9]-", _word(20), "xapp-1-A<u10>-<d13>-<h64>"),
    _T("slack_token", "xoxd-", _run(r"\w+/%=-", 30), "xoxd-<b80>"),
    _T("twilio_key", "SK[0-9a-f]{4}", "[0-9a-f]{28}" + _END, "SK<h32>", "alone"),
    _T("sendgrid_key", r"SG\.", r"[\w-]{16,32}\." + _word(30), "SG.<w22>.<w43>"),
    _T("mailgun_key", "key-", "[0-9a-z]{32}" + _END, "key-<h32>", "alone"),
    _T("brevo_key", "x(?:key|smtp)sib-", _word(60), "xkeysib-<h64>-<a16>"),
    _T("resend_key", "re_", "[A-Za-z0-9]{8}_[A-Za-z0-9]{24}" + _END, "re_<a8>_<a24>"),
    _T("mailersend_token", r"mlsn\.", _hex(60), "mlsn.<h64>"),
    _T("facebook_token", "EAA[A-Z]", _alnum(80) + "(?![+/=_-])", "EAAG<a150>"),
    _T("twitter_token", "A{21}[A-Za-z0-9%]{0,6}[B-Za-z0-9]", r"(?=[\w%]{20,90}%3D)[\w%]{60,200}+",
       "AAAAAAAAAAAAAAAAAAAAAM<a36>%3D<a50>"),
    # Data
    _T("databricks_token", "dapi|dose", _hex(32) + r"(?:-\d\b)?", "dapi<h32>"),
    _T("supabase_token", "sbp_|sb_secret_", _word(24), "sbp_<h40>"),
    _T("planetscale_token", "pscale_(?:tkn|pw|oauth)_", _dotted(30), "pscale_tkn_<w43>"),
    _T("neon_token", "napi_", _alnum(50), "napi_<l64>"),
    _T("neon_password", "npg_", _alnum(12), "npg_<a12>"),
    _T("aiven_password", "AVNS_", _word(15), "AVNS_<w19>"),
    _T("cockroach_key", "CCDB1_", _word(40), "CCDB1_<a22>_<a40>"),
    _T("astra_token", "AstraCS:", "[A-Za-z0-9]{20,30}:" + _hex(60), "AstraCS:<a24>:<h64>"),
    _T("mongodb_atlas_secret", "mdb_sa_sk_", _word(30), "mdb_sa_sk_<w40>"),
    _T("confluent_secret", "cflt", "[A-Za-z0-9+/]{60}" + _END, "cflt<b60>"),
    _T("xata_key", "xau_", _alnum(30), "xau_<a33>"),
    _T("mapbox_token", r"[st]k\.eyJ", _dotted(20), "sk.eyJ<a60>.<w22>"),
    # Monitoring
    _T("sentry_token", "sntry[sua]_", _run(r"\w+/=", 40), "sntryu_<h64>"),
    _T("grafana_token", "glsa_", _word(32), "glsa_<a32>_<h8>"),
    _T("grafana_token", "glc_|eyJrIjoi", _base64(32), "glc_<b100>"),
    _T("newrelic_key", "NR(?:AK|AA|II|IQ|RA)-", _word(25), "NRAK-<u27>"),
    _T("dynatrace_token", r"dt0[a-z][0-9]{2}\.", r"[A-Za-z0-9]{8,24}\." + _alnum(60), "dt0c01.<u24>.<u64>"),
    _T("honeycomb_key", "hc[a-z]i[kc]_", _alnum(50), "hcaik_<l58>"),
    _T("posthog_key", "ph[xs]_", _alnum(40), "phx_<a47>"),
    _T("axiom_token", "xa[ap]t-", _UUID, "xaat-<uuid>"),
    _T("launchdarkly_key", "(?:api|sdk)-[0-9a-f]{8}", "(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", "sdk-<uuid>", "alone"),
    # Business software
    _T("notion_token", "ntn_", _alnum(40), "ntn_<d11><a35>"),
    _T("notion_token", "secret_", "[A-Za-z0-9]{43}" + _END, "secret_<a43>"),
    _T("linear_key", "lin_(?:api|oauth)_", _alnum(32), "lin_api_<a40>"),
    _T("figma_token", "fig[dur]_", _word(36), "figd_<w40>"),
    _T("hubspot_token", "pat-(?:na|eu|ap)[0-9]-", _UUID, "pat-na1-<uuid>"),
    _T("salesforce_token", "5Aep861", _run(r"\w.", 40), "5Aep861<a80>"),
    _T("dropbox_token", r"sl\.[uAB]", r"\.?" + _word(100), "sl.B<w135>"),
    _T("contentful_token", "CFPAT-", _word(40), "CFPAT-<w43>"),
    _T("typeform_token", "tfp_", _word(40), "tfp_<a44>_<a14>"),
    _T("frameio_token", "fio-u-", _word(60), "fio-u-<w64>"),
    _T("adobe_secret", "p8e-", _word(32), "p8e-<a32>"),
    _T("zoho_token", r"1000\.", r"[0-9a-f]{32}\.[0-9a-f]{32}", "1000.<h32>.<h32>"),
    _T("intercom_token", "dG9rO", _base64(50), "dG9rO<a54>="),
    _T("trello_token", "ATTA", _hex(64), "ATTA<h64><H8>"),
    _T("wakatime_key", "waka_", _UUID, "waka_<uuid>"),
)
# fmt: on
