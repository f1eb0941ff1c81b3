#include "../isolation.h"

#include "base/fd.h"
#include "net/kernel/unix_socket.h"

#include <fcntl.h>
#include <sys/stat.h>

TEST(test_only_a_stale_socket_is_replaced)
{
    AUTO_CLOSE int first = -1, second = -1, third = -1, client = -1;
    struct stat status;
    assert_ok(unix_socket_listen("socket", SOCK_SEQPACKET, 0640, UNIX_REPLACE_STALE, &first));
    assert_true(stat("socket", &status) == 0 && (status.st_mode & 0777) == 0640);
    assert_fails(unix_socket_listen("socket", SOCK_SEQPACKET, 0600, UNIX_REPLACE_STALE, &second), "another process");
    close_fd(&first);
    assert_fails(unix_socket_connect("socket", SOCK_SEQPACKET, &client), "Connection refused");
    assert_ok(unix_socket_listen("socket", SOCK_SEQPACKET, 0600, UNIX_REPLACE_STALE, &second));
    assert_ok(unix_socket_listen("socket", SOCK_SEQPACKET | SOCK_NONBLOCK, 0600, UNIX_REPLACE_LIVE, &third));
    assert_ok(unix_socket_connect("socket", SOCK_SEQPACKET, &client));
    AUTO_CLOSE int accepted = accept4(third, NULL, NULL, SOCK_CLOEXEC);
    struct unix_peer peer = {1, 1};
    assert_ok(unix_socket_peer(accepted, &peer));
    assert_true(peer.uid == geteuid() && peer.gid == getegid());
    assert_ok(file_replace("file", SLICE_LITERAL("kept"), 0600, FILE_VOLATILE));
    assert_fails(unix_socket_listen("file", SOCK_STREAM, 0600, UNIX_REPLACE_LIVE, &first), "is not a socket");
}

TEST(test_a_path_may_be_long)
{
    AUTO_CLOSE int listener = -1, client = -1;
    AUTO_FREE char *directory = xasprintf("%0200d", 0), *path = xasprintf("%s/socket", directory);
    AUTO_FREE char *hopeless = xasprintf("%0200d", 1);
    assert_ok(file_make_directories(directory, 0700));
    assert_ok(unix_socket_listen(path, SOCK_STREAM, 0600, UNIX_REPLACE_STALE, &listener));
    assert_ok(unix_socket_connect(path, SOCK_STREAM, &client));
    assert_fails(unix_socket_connect(hopeless, SOCK_STREAM, &client), "too long for a socket");
}

TEST(test_descriptors_arrive_or_are_closed)
{
    int pair[2] = {-1, -1}, ends[2] = {-1, -1}, received = -1;
    assert_return_code(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, pair), errno);
    assert_return_code(pipe2(ends, O_NONBLOCK), errno);
    AUTO_CLOSE int sender = pair[0], receiver = pair[1], reader = ends[0], writer = ends[1];
    uint8_t data[4];
    struct unix_message message = {.data = data, .capacity = sizeof(data), .fds = &received, .fd_capacity = 1};
    assert_ok(unix_socket_send(sender, SLICE_LITERAL("one"), &writer, 1));
    assert_ok(unix_socket_send(sender, SLICE_LITERAL("two"), (int[]){writer, writer}, 2));
    assert_ok(unix_socket_send(sender, SLICE_LITERAL("three"), &writer, 1));
    close_fd(&writer);
    assert_ok(unix_socket_receive(receiver, &message));
    assert_true(slice_is(slice_of(data, message.len), "one") && message.fd_count == 1);
    assert_int_equal(fcntl(received, F_GETFD), FD_CLOEXEC);
    assert_true(write(received, "x", 1) == 1 && read(reader, data, 1) == 1);
    unix_message_close_fds(&message);
    assert_fails(unix_socket_receive(receiver, &message), "more than 1 descriptors");
    assert_fails(unix_socket_receive(receiver, &message), "longer than the limit of 4 bytes");
    assert_fails(unix_socket_receive(receiver, &message), "temporarily unavailable");
    assert_int_equal(read(reader, data, 1), 0); /* So no copy of the other end is left. */
    close_fd(&sender);
    assert_ok(unix_socket_receive(receiver, &message));
    assert_int_equal(message.len, 0);
    assert_fails(unix_socket_send(receiver, SLICE_LITERAL("late"), NULL, 0), "Broken pipe");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_only_a_stale_socket_is_replaced),
        cmocka_unit_test(test_a_path_may_be_long),
        cmocka_unit_test(test_descriptors_arrive_or_are_closed),
    };
    return cmocka_run_group_tests(tests, isolate, end_isolation);
}
