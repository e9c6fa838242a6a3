import random
import shlex
import string
import subprocess
import sys
import time

import pytest

from mgx_bisect.privacy import (
    LocalPaths,
    secret_kind,
    secret_values,
    variable_secret_kind,
    without_secrets,
)

SHA = "9248adfc2a7be1d05c3f86e4b17a90d2c5e8f361"


def drawn(length, letters=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(letters, k=length))


@pytest.mark.parametrize(
    ("line", "secret"),
    [
        ("{{'password': '{}', 'user': 'me'}}", "two words"),
        ('{{"api_key": "{}"}}', "plainletters"),
        ('"{{\\"client_secret\\": \\"{}\\"}}"', "plainletters"),
        ("password: {}", "opensesame"),
        ('HF_TOKEN = "{}"', "plainletters"),
        ("os.environ['HF_TOKEN'] = '{}'", "plainletters"),
        ("token: {}", "x7k2m9q4z"),
        ("WANDB_API_KEY={} python x.py", SHA),
        ("DB_PASS={}", "tr0ub4dor"),
        ("notify --token {} --now", "abcdef123456"),
        ("Server=db;Password={};", "opensesame"),
        ("Authorization: Basic {}", "bWU6cGFzcw=="),
        ("https://{}@example.com/a", "me:p@ss"),
        ("https://host/m?sv=1&sig={}&x=1", "abc%2Fdef"),
        ("using key {}", drawn(30)),
        ("Authorization: Digest {}", "opensesame"),
        ("API_KEY_PROD={}", "x7k2m9q4z"),
        ("SECRET_KEY_BASE={}", SHA),
        ("SIGNING_KEY={}", "x7k2m9q4z"),
        ("WEATHER_KEY={}", SHA[:32]),
        ("MYSQL_PWD={}", "opensesame"),
        ("PASSWORD={} && make", "a&b<c"),
        ("Command '['login', '--token', '{}']' failed", "opensesame"),
        ("<password>{}</password>", "opensesame"),
        ('{{"name": "API_TOKEN", "value": "{}"}}', "opensesame"),
        ("password: str = b'{}'", "opensesame"),
        ('#define API_KEY "{}"', "x7k2m9q4z"),
        ("the password is {}", "x7k2m9q4z"),
        ("machine host login me password {}", "opensesame"),
        ("sshpass -p {} ssh host", "opensesame"),
        ("Cookie: {}; Path=/", "session=x7k2m9q4z"),
        ("postgres://{}@db/x", "me:a/b"),
        ("curl https://discord.com/api/webhooks/{}", "1234/abcdEFGH"),
        ("got {} back", "xoxb-1234-5678-abcdefgh"),
        ("got {} back", "sk-ant-api03-" + drawn(40)),
        ("got {}.", "newco_" + drawn(28)),
        ("got {}.", "AKIA" + drawn(16, string.ascii_uppercase + "234567")),
        ("got {} back", "AIza" + drawn(35)),
        ("got {} back", "hf_" + drawn(34, string.ascii_letters)),
        ("got {} back", f"SG.{drawn(22)}.{drawn(43)}"),
        ("got {} back", "dop_v1_" + drawn(64, "0123456789abcdef")),
        ("got {} back", f"xoxb-{drawn(12, string.digits)}-{drawn(13, string.digits)}-{drawn(24)}"),
        ("-----BEGIN RSA PRIVATE KEY-----{}\n", f"\n{drawn(64)}\n{drawn(63)}"),
    ],
)
def test_a_secret_is_removed_and_its_line_stays(line, secret):
    text = line.format(secret)
    assert without_secrets(text) == line.format("REDACTED")
    assert secret not in secret_kind(text)
    assert secret_kind(without_secrets(text)) is None


@pytest.mark.parametrize(
    "text",
    [
        f"sourcegraph: commit {SHA}, cache key: {SHA}, sha256:{SHA}{SHA[:24]}",
        "token_type_ids = @param:token_type_ids -> int64_type, {1, 128}, {128, 1}",
        "decoder.0.key = @param:decoder.0.key -> half_type, {1, 8, 64}",
        "token = @param:token -> int64_type, {1}",
        "--input-dim @past_key_values.0.key 1 32 128 64 @token 1000000",
        "past.0.key: float_type, {1, 12}; key=past_key_values.0.key",
        "max_tokens=12800000 eos_token='<|endoftext|>' pad_token=padding",
        "Pass: eliminate_contiguous\npass: fp8_ocp_to_fnuz\nError in pass: gpu::compile_ops",
        "error: unexpected token: identifier",
        "what(): /src/AMDMIGraphX/src/value.cpp:330: at: Key not found: permutation",
        "undefined symbol: _ZN8migraphx14version_2_14_03gpu7context10get_streamEv",
        "key Cijk_Ailk_Bljk_HHS_BH_MT128x128x16_MI32x32x8x1_SN_1LDSB0_APM1",
        "hipErrorNoBinaryForGpu in mlir_convolution_broadcast_add_relu on gfx90a:sramecc+:xnack-",
        "TOKEN=$MY_TOKEN; token = tokenizer.encode(text); password = os.environ['P']",
        "load(name, token=args.token, api_key=api_key); new_token = logits_max",
        "ssh://git@github.com/ROCm/AMDMIGraphX",
        "https://example.com?email=a@b.c http://host:8080/a/@b",
        "PASS: test_conv2d_3x3\n--- PASS: TestConv2D (0.00s)\npass=1,fail=20\ntest_secret: FAILED",
        "time_per_token=12.345ms time_to_first_token: 0.5321",
        "input_token: int64_type, {1, 128}; --input-dim input_token=1,128,768",
        "invalid password: expected 8 characters; f(secret=False): password_length=12",
        "TOKEN_FILE=ci2token.txt task-runner-for-the-gfx942-machines",
    ],
)
def test_what_a_report_is_for_is_kept(text):
    assert without_secrets(text) == text
    assert secret_kind(text) is None


def test_a_command_keeps_its_quoting():
    command = shlex.join(["--build", "TOKEN=abcdefgh make", "--", "true"])
    assert shlex.split(without_secrets(command)) == ["--build", "TOKEN=REDACTED make", "--", "true"]


def test_a_variable_is_secret_by_its_name_or_its_value(monkeypatch):
    secret = {"HF_TOKEN": "plainletters", "DEPLOY_KEY": "x7k2m9q4z", "PGPASSWORD": "two words"}
    ordinary = {"CACHE_KEY": SHA, "DISABLE_PASS": "fuse_pointwise", "MAX_TOKENS": "12800000"}
    ordinary |= {"SSH_KEY": "/home/me/id", "PWD": "/w1", "TOKENIZERS_PARALLELISM": "false"}
    assert set(secret_values(secret, ordinary)) == set(secret.values())
    more = {"DB_URL": "postgres://me:opensesame@db/x", "POSTGRES_PASSWORD": "postgres"}
    assert secret_values(more) == ["opensesame"]
    assert all(variable_secret_kind(*each) for each in secret.items())
    assert not any(variable_secret_kind(*each) for each in ordinary.items())
    assert variable_secret_kind("PROXY", "http://me:pw@proxy") == "a login in a URL"
    monkeypatch.setenv("CI_DEPLOY_TOKEN", "correct horse")
    assert without_secrets("got correct horse") == "got REDACTED"
    assert secret_kind("got correct horse") == "the value of CI_DEPLOY_TOKEN"


def test_the_rules_are_not_loaded_for_text_with_nothing_like_a_key():
    text = f"hipErrorInvalidDevice at {SHA} in QLinearConvolution"
    code = f"import sys, mgx_bisect.privacy as p; p.without_secrets({text!r}); print(*sys.modules)"
    assert "kingfisher" not in subprocess.check_output([sys.executable, "-c", code], text=True)


@pytest.mark.parametrize("piece", ["token=", "key ", "a", "aB", "://", "/tmp", "ab_", 'secret:"'])
def test_time_grows_with_the_length_of_a_text_and_no_faster(piece, home):
    without_secrets(drawn(30))
    began = time.process_time()
    LocalPaths().without(without_secrets(piece * (100_000 // len(piece))))
    assert time.process_time() - began < 2


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("in /my work/repo/state, -I/my work/repo", "in ./state, -I."),
        ("cannot open '/tmp/acme/next/w.bin'.", "cannot open '<local>/w.bin'."),
        ("/home/bo/mgx/src/onnx/conv.cpp:12: bad", "<local>/src/onnx/conv.cpp:12: bad"),
        ("cd /home/bo; cc -L/tmp/a/lib >/tmp/a/b", "cd ~; cc -L<local>/lib ><local>/b"),
        ("-isystem/home/bo/a/inc \\n/my work/repo/a", "-isystem<local>/inc \\n./a"),
        ("<file>/home/bo/a/b</file>", "<file><local>/b</file>"),
        ("file:///tmp/acme/repo", "file://<local>/repo"),
        ("/opt/rocm-7.1.1/lib/a.so /usr/include/c++/12/vector /encoder/layer.0/Add", None),
        ("https://example.com/tmp/a/b src/tmp/a/b /tmp/out", None),
    ],
)
def test_local_folders_are_removed(home, text, shown):
    assert LocalPaths({"/my work/repo": "."}).without(text) == (shown or text)


def test_a_folder_with_spaces_is_removed_whole(home, tmp_path):
    (folder := tmp_path / "client x" / "the next model").mkdir(parents=True)
    text = f"copy {folder}/w.bin to src/a -I{tmp_path}/inc"
    assert LocalPaths().without(text) == "copy <local>/w.bin to src/a -I<local>/inc"
