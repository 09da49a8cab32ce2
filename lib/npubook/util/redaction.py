"""Redaction of user names, host names, private addresses and credentials from text that will be published."""

import functools
import ipaddress
import re
import socket
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import unquote

_USER, _HOST, _ADDRESS, _SECRET = "<user>", "<host>", "<address>", "<redacted>"
_MAX_PASS_COUNT = 5
_MAX_NAME_PART_COUNT = 12

_ANSI_ESCAPE = re.compile(r"\x1b(?:\[[0-9;:?]*+[A-Za-z]|\][^\x07\x1b\n]*+(?:\x07|\x1b\\)|\(B)")

_SECRET_KEY = (
    r"(?:token|secret|pass(?:word|wd|phrase)|credentials?|cookie|authorization"
    r"|(?:api|access|secret|private|auth|app|account)[_-]?key(?:_id)?|(?<=_)(?:pwd|pass|pat|auth|ak|sk)|密码|口令|密钥)"
)
_SECRET_VALUE = r"""(?P<value>"[^"\n]{1,4000}+"|'[^'\n]{1,4000}+'|["']?[^\s"'&]++)"""
_SECRET_ASSIGNMENTS = [
    rf"(?i)(?P<key>{_SECRET_KEY}[\"']?\]? {{0,8}}[=:：](?![=:]) {{0,8}}(?:(?:Bearer|Basic|token) )?){_SECRET_VALUE}",
    rf"(?i)(?P<key>--[a-z-]{{0,20}}{_SECRET_KEY} +(?!-)){_SECRET_VALUE}",
    rf"(?P<key>\b(?:sshpass|docker login|mysql)\b[^\n]{{0,80}}? -p ?|\bcurl\b[^\n]{{0,80}}? -u ?){_SECRET_VALUE}",
    r"(?i)(?P<key>\bBearer |[?&](?:[\w-]{0,20}signature|sig|key|pwd|auth|ticket)=)(?P<value>[\w.~+/=%-]{4,})",
]
_SECRET_ASSIGNMENT_PATTERNS = [re.compile(pattern) for pattern in _SECRET_ASSIGNMENTS]
_PUBLIC_VALUE = re.compile(rf"(?:None|True|False|null|str|\$\{{?\w+\}}?|{_SECRET})[,;)}}]*")
_ACCESS_TOKEN = re.compile(
    r"\b(?:(?:hf|gh[pousr])_[A-Za-z0-9]{20,}|(?:github_pat_|glpat-|sk-|pypi-|xox[abprs]-)[\w-]{20,}|AKIA[A-Z0-9]{16}"
    r"|(?<!-)eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]+)"
    r"|-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[\w\s+/=:,]*+(?:-----END [A-Z ]{0,20}PRIVATE KEY-----)?"
)
_SECRET_PARAMETER = re.compile(
    rf"(?i)(?:.*{_SECRET_KEY}|.*signature|sig|key|pwd|pass|auth|code|ticket|jwt|session_?id)"
)
_USERINFO = re.compile(
    r"(?<=://)(?:[^\s/:@\[]{0,200}+:(?!\d+(?:[/?#\"',]|$))"
    r"(?:\S{0,200}?@(?=[\w-]{1,64}[.:][^\s/@]*+(?!@))|\S{0,200}@)|[^\s/]{1,400}@)"
)
_URL_PARTS = re.compile(r"(?s)(?:([A-Za-z][\w+.-]*://)(\[[^\]]*\]|[^/?#:]*)(:\d*)?)?([^?#]*)(?:\?([^#]*))?(?:#(.*))?")
_URL_HOST = re.compile(rf"(://(?:{_SECRET}@)?)([A-Za-z][\w.-]*+)", re.ASCII)
_PRIVATE_DOMAIN = r"\.(?:local|localdomain|internal|intranet|intra|lan|corp|home|svc|private)"
_PRIVATE_HOSTNAME = re.compile(rf"(?<![\w.-])[a-z]++[\d-][a-z\d.-]{{0,100}}{_PRIVATE_DOMAIN}(?![\w(-]|\.\w)")

_IPV4 = re.compile(r"(?<![A-Za-z\d])(?<!\d\.)(?:10|100|169|172|192)(?:\.\d{1,3}){3}(?![A-Za-z\d+]|\.\d)")
_IPV6 = re.compile(r"(?i)(?<![a-z\d])f[cde][\da-f]{2}:[\da-f:]{1,40}(?:%[a-z\d]{1,15})?(?![a-z\d])")
_VERSION_CONTEXT = re.compile(
    r"(?i)(?:(?:version|\bver|版本|cann|driver|firmware|toolkit|hdk|tensorrt|cudnn|curand|cu1\d|\.so)"
    r"[\"' :：=|/_.-]*|[=<>~]=)$"
)
_PRIVATE_IPV4_RANGES = ("10.0.0.0/8", "100.64.0.0/10", "169.254.0.0/16", "172.16.0.0/12", "192.168.0.0/16")
_PRIVATE_NETWORKS = [ipaddress.ip_network(network) for network in (*_PRIVATE_IPV4_RANGES, "fc00::/7", "fe80::/9")]

_HOME_PATH = re.compile(
    r"(?P<parent>/home\d?/|/Users/|\\Users\\{1,2})(?P<name>\w++ \w++(?=\\)|\w[\w-]*+(?:\.[\w-]++)*+)"
)
_ROOT_HOME = re.compile(r"(?<![\w.>~-])/root(?![\w-])")
_LOGIN = re.compile(
    rf"(?<![\w.+-])(?P<user>[\w.+-]++|{_USER})@(?P<host>\w[\w-]*+(?:\.[\w-]++)*+|{_HOST}|{_ADDRESS})", re.ASCII
)
_PROMPT_SUFFIX = re.compile(r":[~/]|[: ][^\s\]]{0,200}\]?[#$]|[#$\]]| \S{1,200} [%$]| MINGW")
_NON_HOST_SUFFIX = re.compile(r"(?:GLIBC|CXXABI|GCC)\w*[\d.]*|plt|v?\d+(?:\.\d+){0,2}")
_DECLARED_NAME = r"([A-Za-z\d][\w-]*+(?:\.[\w-]++)*+)(?![(\[\w])"
_HOST_DECLARATION = re.compile(
    r"(?m)(?:(?:\b(?:HOST(?:NAME)?|MASTER_ADDR|NODE_NAME)=|--master[_-]addr[= ]"
    r"|\bhost_?name[\"']? ?[=:] ?(?=[\"']))[\"']?"
    r"|^ {0,8}(?i:host(?: ?name)?|主机名?) {0,12}[:：] {0,12}|[#$] hostname\n|^Linux (?=\S{1,64} \d+\.\d+\.)"
    rf"|^(?=[\w-]{{4,64}}[#%] (?:python|pytest|cd |source |export |npu-smi))){_DECLARED_NAME}"
)
_USER_DECLARATION = re.compile(
    r"(?m)(?:\b(?:(?:SUDO_)?USER(?:NAME)?|LOGNAME)=[\"']?|^ {0,8}(?i:user(?: ?name)?|用户名?) {0,12}[:：] {0,12}"
    rf"|[#$] whoami\n|\buid=\d+\(|[/ ](?=[a-z](?:00\d{{6}}|wx\d{{6,7}})[/\]])){_DECLARED_NAME}"
)
# Names that also have a meaning in a test log. They are redacted only where the syntax marks them as names.
_COMMON_LOG_WORD = re.compile(
    r"(?i)root|admin|user|host|hostname|localhost|address|redacted|env|scratch|tests?|testing|dev|devel|ci|build|runner"
    r"|worker|node|server|client|master|main|home|work|workspace|data|tmp|usr|opt|lib|bin|src|site|packages|local|app"
    r"|share|shared|default|linux|ubuntu|debian|centos|openeuler|docker|git|huawei|ai|api|model|models|code|log|logs"
    r"|ok|ran|in|is|on|to|of|not|the|and|for|run|error|errors|fail|failed|passed|skipped|warning|file|line|none|true"
    r"|false|self|str|int|device|tensor|storage|module|version|unittest|pytest|numpy|cann|hccl|acl|aten|meta|py|nn"
    r"|(?:npu|cpu|gpu|cuda|rank|python|float|bfloat|u?int|complex)[\d.]*|(?:ascend|atlas)?[_-]?(?:[39][15]0\w{0,7})?"
    r"|<\w+>|a[235]|v?[\d.]+|(?:py)?torch.*|(?:ana|mini)?conda\d?|.*\.(?:py|sh|txt|log)"
)
_WORD = re.compile(r"<[a-z-]+>|[A-Za-z\d_.-]+")
_CODE_WORD = re.compile(r"(?:__main__|torch|torch_npu|self)\.|\.*[Tt]est[_A-Z]")


def strip_ansi_escapes(text: str) -> str:
    """Return `text` without terminal escape sequences."""
    return _ANSI_ESCAPE.sub("", text)


def redact_text(text: str, path_placeholders: Mapping[str, str] | None = None, hostname: str | None = None) -> str:
    """Return `text` with placeholders for user names, host names, private addresses and credentials.

    The function is idempotent. `path_placeholders` maps private directories to their placeholders. `hostname` names the
    machine that wrote `text` (default: this one).
    """
    directories = {str(Path.home()): "~", **(path_placeholders or {})}
    hostname = hostname or socket.gethostname()
    names = dict.fromkeys((hostname, hostname.partition(".")[0]), _HOST)
    # A replacement can expose another match, so repeat until the text is stable.
    for _ in range(_MAX_PASS_COUNT):
        previous, text = text, _redact_credentials(strip_ansi_escapes(text))
        names = find_private_names(text) | names
        text = _replace_directories(text, directories)
        text = _IPV6.sub(_replace_ipv6, _IPV4.sub(_replace_ipv4, text))
        text = _PRIVATE_HOSTNAME.sub(_HOST, _URL_HOST.sub(_replace_url_host, text))
        text = replace_private_names(_LOGIN.sub(_replace_login, text), names)
        if text == previous:
            break
    return text


def redact_url(url: str) -> str:
    """Return `url` without userinfo and credential parameters, and with placeholders for access tokens.

    A private host and its port become `<host>`. If `url` has no `scheme://host`, its path goes through `redact_text`.
    """
    url = _USERINFO.sub("", url)
    parts = _URL_PARTS.fullmatch(url)
    assert parts
    scheme, host, port, path, query, fragment = parts.groups("")
    authority = _HOST if _is_private_host(host) else host + port
    if not host:
        path = redact_text(path)
    url = scheme + authority + path + _filter_parameters("?", query) + _filter_parameters("#", fragment)
    return _ACCESS_TOKEN.sub(_SECRET, url)


def find_private_names(text: str) -> dict[str, str]:
    """Map each user or host name in a prompt, home path or assignment in `text` to its placeholder."""
    names = dict.fromkeys((match["name"] for match in _HOME_PATH.finditer(text)), _USER)
    names |= dict.fromkeys(_USER_DECLARATION.findall(text), _USER)
    hosts = _HOST_DECLARATION.findall(text)
    for match in filter(_is_login, _LOGIN.finditer(text)):
        names[match["user"].lstrip(".")] = _USER
        if match["user"] != "git":
            hosts.append(match["host"])
    return names | {name: _HOST for host in hosts for name in (host, host.partition(".")[0])}


def replace_private_names(text: str, names: Mapping[str, str]) -> str:
    """Return `text` with each key of `names` replaced by its value, as a word or as a part between `_`, `.` or `-`.

    Keys of one character or of common log vocabulary are ignored. Parts are not replaced if they have fewer than three
    characters, or inside placeholders, test names and dotted names such as `torch.x` or `self.x`.
    """
    names = {name: value for name, value in names.items() if len(name) > 1 and not _COMMON_LOG_WORD.fullmatch(name)}
    first_parts = {re.split(r"[_.-]", name)[0] for name in names}

    @functools.cache
    def replace_in_word(word: str) -> str:
        """Return `word` with its private names replaced; a placeholder or code word is replaced only as a whole."""
        if word in names or word.startswith("<") or _CODE_WORD.match(word):
            return names.get(word, word)
        return "".join(_replace_parts(re.split(r"([_.-])", word), names, first_parts))

    return _WORD.sub(lambda match: replace_in_word(match[0]), text) if names else text


def _replace_parts(parts: list[str], names: Mapping[str, str], first_parts: set[str]) -> Iterator[str]:
    """Yield `parts`, which alternate with their separators, with the longest key of `names` at each index replaced.

    A key may span several parts and needs at least three characters. `first_parts` holds the first part of each key.
    """
    start = 0
    while start < len(parts):
        replacement, length = parts[start], 1
        if replacement in first_parts:
            for count in range(1, min(2 * _MAX_NAME_PART_COUNT, len(parts) - start + 1), 2):
                if len(name := "".join(parts[start : start + count])) > 2 and name in names:
                    replacement, length = names[name], count
        yield replacement
        start += length


def _redact_credentials(text: str) -> str:
    """Return `text` with a placeholder for access tokens, URL userinfo and the values of secret keys and options."""
    text = _ACCESS_TOKEN.sub(_SECRET, _USERINFO.sub(f"{_SECRET}@", text))
    for pattern in _SECRET_ASSIGNMENT_PATTERNS:
        text = pattern.sub(_replace_secret, text)
    return text


def _replace_secret(match: re.Match[str]) -> str:
    """Return the matched assignment with its value redacted, unless that is a token count or not a secret (`None`)."""
    key, value = match["key"], match["value"]
    is_count = "token" in key.lower() and re.fullmatch(r"-?\d{1,5}[,)]*", value)
    if is_count or _PUBLIC_VALUE.fullmatch(value):
        return match[0]
    return key + _SECRET + value.removeprefix(value.rstrip(",;)}"))


def _is_secret_parameter(parameter: str) -> bool:
    """Return whether the URL `parameter` has the form `key=value` and a key that names a credential."""
    return "=" in parameter and bool(_SECRET_PARAMETER.fullmatch(unquote(parameter.partition("=")[0])))


def _filter_parameters(delimiter: str, parameters: str) -> str:
    """Return `delimiter` and the `&`-separated URL `parameters` without credentials; empty if none remain."""
    public_parameters = [parameter for parameter in parameters.split("&") if not _is_secret_parameter(parameter)]
    return delimiter + "&".join(public_parameters) if any(public_parameters) else ""


def _replace_directories(text: str, directories: Mapping[str, str]) -> str:
    """Replace each path of `directories` in `text` by its placeholder, longest first, then redact home directories.

    A path with fewer than two slashes, such as `/usr`, is skipped.
    """
    for path in sorted(directories, key=len, reverse=True):
        if path.count("/") > 1:  # a top-level directory, such as /usr, is also part of other paths
            text = re.sub(re.escape(path) + r"(?![\w-])", directories[path], text)
    return _ROOT_HOME.sub("~", _HOME_PATH.sub(_replace_home, text))


def _replace_home(match: re.Match[str]) -> str:
    """Return `~` for a matched home directory; a nested or Windows path keeps its parent and gets `<user>`.

    A match whose name ends in `.py` is a file and is returned unchanged.
    """
    if match["name"].endswith(".py"):
        return match[0]
    is_nested = re.match(r"[\w.>~-]", match.string[match.start() - 1 : match.start()])
    return match["parent"] + _USER if is_nested or "\\" in match["parent"] else "~"


def _is_private_address(text: str) -> bool:
    """Return whether `text` is an IP address in a private, shared or link-local network."""
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return False
    return any(address in network for network in _PRIVATE_NETWORKS)


def _is_private_host(host: str) -> bool:
    """Return whether `host` is a private address, in a private domain, or a single label other than `localhost`."""
    name = host.strip("[]").rstrip(".").lower()
    is_single_label = re.fullmatch(r"[\w-]+", name) and name != "localhost"
    return bool(is_single_label or re.search(rf"{_PRIVATE_DOMAIN}$", name) or _is_private_address(name))


def _replace_ipv4(match: re.Match[str]) -> str:
    """Return the placeholder for a private IPv4 address; keep a public one, and a version number such as 10.3.0.1."""
    text, start = match.string, match.start()
    has_port = re.match(r":\d", text[match.end() : match.end() + 2])
    is_version = match[0].startswith("10.") and _VERSION_CONTEXT.search(text[max(start - 40, 0) : start])
    return _ADDRESS if _is_private_address(match[0]) and (has_port or not is_version) else match[0]


def _replace_ipv6(match: re.Match[str]) -> str:
    """Return the match with the placeholder for a private IPv6 address, keeping a trailing colon or port."""
    for address in (match[0], match[0].rpartition(":")[0]):  # a colon or a port may follow
        if _is_private_address(address):
            return _ADDRESS + match[0].removeprefix(address)
    return match[0]


def _replace_url_host(match: re.Match[str]) -> str:
    """Return the matched `://host` with the placeholder if the host is private."""
    return match[1] + _HOST if _is_private_host(match[2]) else match[0]


def _is_login(match: re.Match[str]) -> bool:
    """Return whether a matched `a@b` is `user@host`, not a matrix product, versioned symbol or package specifier.

    It is if `a` is `root`, `b` is a placeholder, a shell prompt follows, or `ssh`, `scp` or `sftp` precedes. Otherwise
    it is unless it is a `.git` revision, `b` is a version or symbol suffix, the preceding text suggests an expression,
    or both names have at most two characters.
    """
    user, host, text = match["user"], match["host"], match.string
    if user == "root" or host.startswith("<") or _PROMPT_SUFFIX.match(text[match.end() : match.end() + 250]):
        return True
    prefix = text[max(match.start() - 12, 0) : match.start()]
    if re.search(r"\b(?:ssh|scp|sftp) ", prefix):
        return True
    if re.search(r"\w/$", prefix) and user.endswith(".git"):  # a revision of a repository
        return False
    is_expression = re.search(r"(?:\w\(|= |return |[*+] )$", prefix) and not re.search(r"-|\.(?:com|cn|org|net)$", host)
    return not (_NON_HOST_SUFFIX.fullmatch(host) or is_expression or max(len(user), len(host.partition(".")[0])) <= 2)


def _replace_login(match: re.Match[str]) -> str:
    """Return placeholders for a matched `user@host`, keeping leading unittest progress dots; keep any other `a@b`."""
    if not _is_login(match):
        return match[0]
    progress_dots = match["user"].removesuffix(match["user"].lstrip("."))
    return f"{progress_dots}{_USER}@{_ADDRESS if match['host'] == _ADDRESS else _HOST}"
