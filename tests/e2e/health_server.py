"""Usage: health_server.py PORT

gRPC's standard health service. "" and "cart" are serving, and "sick" is not. It prints a line once it listens.
"""

import concurrent.futures
import sys

import grpc

SERVING, NOT_SERVING = b"\x08\x01", b"\x08\x02"


def check(request, context):
    answer = {b"": SERVING, b"cart": SERVING, b"sick": NOT_SERVING}.get(request[2:])
    return answer or context.abort(grpc.StatusCode.NOT_FOUND, "unknown service")


if __name__ == "__main__":
    methods = {"Check": grpc.unary_unary_rpc_method_handler(check)}
    server = grpc.server(concurrent.futures.ThreadPoolExecutor(2),
                         [grpc.method_handlers_generic_handler("grpc.health.v1.Health", methods)])
    server.add_insecure_port(f"[::]:{sys.argv[1]}")
    server.start()
    print(flush=True)
    server.wait_for_termination()
