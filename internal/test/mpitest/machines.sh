#!/bin/sh
# machines start COMMAND... runs in new namespaces, which it makes the machine "first". It adds
# the machine "second", runs the command, and prints the bytes that it has sent there.
#
# machines HOST COMMAND... stands in for rsh, with which a launcher reaches a machine.
set -eu

host=$1
shift
case $host in
first) exec sh -c "$*" ;;
second) exec nsenter --target "$SECOND" --net --uts --mount --wd="$PWD" sh -c "$*" ;;
esac

printf '127.0.0.1 localhost\n10.0.0.1 first\n10.0.0.2 second\n' >"$0.hosts"
mount --bind "$0.hosts" /etc/hosts

unshare --net --uts --mount sleep 300 >/dev/null 2>&1 &
export SECOND=$!
trap 'kill $SECOND' EXIT
until [ "$(cat /proc/$SECOND/comm)" = sleep ]; do sleep 0.01; done

# Each machine needs a /sys of its own, where MPI looks for the link.
ip link add link0 type veth peer name link0 netns $SECOND
configure() {
	"$0" "$1" "hostname $1 && mount -t sysfs sysfs /sys && ip address add $2/24 dev link0 && ip link set link0 up && ip link set lo up"
}
configure first 10.0.0.1
configure second 10.0.0.2
for host in first second; do
	until "$0" $host ip link show link0 | grep -q 'state UP'; do sleep 0.01; done
done

"$@"
awk '$1 == "link0:" { print $10 }' /proc/net/dev
