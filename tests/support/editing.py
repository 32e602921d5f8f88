"""The parts of the chains that the tests of edits change."""

PUBLIC, SERVICE = "203.0.113.1", "203.0.113.80"
WEB = {"protocol": "tcp", "port": 80, "to": "10.0.0.5:8080"}
MAIL = {"protocol": "tcp", "port": 25, "to": "10.0.0.6"}
ROUTER = {"router": {"routes": ["10.0.0.0/8 inside", "172.16.0.0/12 inside", "default outside"]}}


def napt(address=PUBLIC, **more):
    return {"napt": {"address": address} | more}


def balancer(*hosts, **more):
    backends = [f"10.0.1.{host}:8080" for host in hosts]
    service = {"address": SERVICE, "protocol": "tcp", "port": 80, "clients": "outside"}
    return {"load_balancer": service | {"backends": backends} | more}


def firewall(*rules, way="outbound"):
    return {"firewall": {way: {"rules": list(rules)}}}


def click(rewriter, before="", there=0, back=1):
    return (
        f"""
        FromDevice(inside) -> MarkIPHeader(14) {before} -> [0] {rewriter} [{there}]
            -> Queue -> ToDevice(outside);
    """
        + f"FromDevice(outside) -> MarkIPHeader(14) -> [1] nat [{back}] -> Queue -> ToDevice(inside);"
    )


def unnamed(more=""):
    """Both directions share one input, so the element needs no name."""
    return f"""
        way :: IPClassifier(dst net 10.0.0.0/8, -); both :: MarkIPHeader(14);
        FromDevice(inside) -> both; FromDevice(outside) -> both;
        both {more} -> IPRewriter(pattern {PUBLIC} 1024-65535? - - 0 0) -> way;
        way [0] -> Queue -> ToDevice(inside); way [1] -> Queue -> ToDevice(outside);
    """


def with_specs(specs, there=0, back=1):
    return click(f"nat :: IPRewriter({specs}, drop)", there=there, back=back)


def with_mapper(*hosts):
    patterns = ", ".join(f"203.0.113.{host} 1024-65535 - - 0 1" for host in hosts)
    return f"pool :: RoundRobinIPMapper({patterns});" + with_specs("pool")
