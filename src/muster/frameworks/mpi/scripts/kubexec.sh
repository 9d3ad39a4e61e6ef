#!/bin/sh
# kubexec.sh POD WORD...   Run the words in a worker's shell, as ssh would.
container=@CONTAINER@
pod=$1
shift
for python in python3 python; do
    if "$python" -S -E -c 'import ssl, sys; assert sys.version_info >= (3, 6)' 2>/dev/null </dev/null; then
        exec "$python" -S -E "${0%/*}/kubexec.py" "$pod" "$container" /bin/sh -c "$*"
    fi
done
if command -v kubectl >/dev/null; then
    exec kubectl exec --stdin "$pod" --container "$container" -- /bin/sh -c "$*"
fi
echo "muster: cannot reach $pod: the launcher's image has neither Python 3.6+ nor kubectl." >&2
echo "  fix: add one of them, or use apiVersion kubeflow.org/v2beta1, which needs ssh" >&2
exit 255
