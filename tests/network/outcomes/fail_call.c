// Usage: fail_call LOG NUMBER ERRNO PROGRAM [ARGUMENT...]
//
// Runs PROGRAM, and lists in LOG each of its calls that changes a file or folder below the current
// one, as "THREAD KIND PATH". The call with that NUMBER, from 1, is not made and fails with ERRNO.
// Its line starts with "!". Other syncs succeed without being made, since they are slow and only
// a power cut would show the difference.
//
// strace counts calls for each thread, and a preloaded library misses those that are made without
// libc. A seccomp filter that asks us about each call has neither gap. It needs Linux 5.5.

#define _GNU_SOURCE
#include <fcntl.h>
#include <limits.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define NONE -1

// A call, and which of its arguments are the descriptor and the path of what it changes.
static const struct call {
    int number;
    const char *kind;
    int descriptor, path;
} CALLS[] = {
    {SYS_write, "write", 0, NONE},
    {SYS_writev, "write", 0, NONE},
    {SYS_pwrite64, "write", 0, NONE},
    {SYS_pwritev, "write", 0, NONE},
    {SYS_pwritev2, "write", 0, NONE},
    {SYS_sendfile, "write", 0, NONE},
    {SYS_splice, "write", 2, NONE},
    {SYS_copy_file_range, "write", 2, NONE},
    {SYS_fallocate, "write", 0, NONE},
    {SYS_ftruncate, "truncate", 0, NONE},
    {SYS_fsync, "sync", 0, NONE},
    {SYS_fdatasync, "sync", 0, NONE},
    {SYS_syncfs, "sync", 0, NONE},
    {SYS_fchmod, "chmod", 0, NONE},
    {SYS_fchmodat, "chmod", 0, 1},
    {SYS_fsetxattr, "setxattr", 0, NONE},
    {SYS_setxattr, "setxattr", NONE, 0},
    {SYS_renameat2, "rename", 2, 3},
    {SYS_linkat, "link", 2, 3},
    {SYS_symlinkat, "link", 1, 2},
    {SYS_unlinkat, "unlink", 0, 1},
    {SYS_mkdirat, "mkdir", 0, 1},
#ifdef SYS_renameat
    {SYS_renameat, "rename", 2, 3},
#endif
#ifdef SYS_rename
    {SYS_rename, "rename", NONE, 1},
    {SYS_link, "link", NONE, 1},
    {SYS_symlink, "link", NONE, 1},
    {SYS_unlink, "unlink", NONE, 0},
    {SYS_rmdir, "unlink", NONE, 0},
    {SYS_mkdir, "mkdir", NONE, 0},
    {SYS_chmod, "chmod", NONE, 0},
#endif
};
#define COUNT (sizeof CALLS / sizeof *CALLS)

static int listener;
static sem_t is_listening;

static void check(int is_fine, const char *what) {
    if (!is_fine) {
        perror(what);
        _exit(125);
    }
}

// A filter holds for one thread and its children, so the main thread stays free to answer.
static void *run_program(void *arguments) {
    struct sock_filter filter[COUNT + 3] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        [COUNT + 1] = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        [COUNT + 2] = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
    };
    for (size_t i = 0; i < COUNT; i++) {
        filter[i + 1] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, CALLS[i].number, COUNT - i, 0);
    }
    struct sock_fprog program = {COUNT + 3, filter};
    check(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0, "prctl");
    listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &program);
    sem_post(&is_listening);
    check(listener >= 0, "seccomp");

    pid_t child = fork();
    check(child >= 0, "fork");
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        execvp(*(char **)arguments, arguments);
        check(0, "exec");
    }
    int status;
    check(waitpid(child, &status, 0) == child, "waitpid");
    _exit(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
}

// Writes the absolute path of what a call changes, or the name of a socket or a pipe.
static void find_target(const struct seccomp_notif *request, const struct call *call, char target[2 * PATH_MAX]) {
    char proc[64], path[PATH_MAX] = "", folder[PATH_MAX] = "";
    if (call->path != NONE) {
        sprintf(proc, "/proc/%d/mem", request->pid);
        int memory = open(proc, O_RDONLY);
        pread(memory, path, PATH_MAX - 1, request->data.args[call->path]);
        close(memory);
    }
    int descriptor = call->descriptor == NONE ? AT_FDCWD : (int)request->data.args[call->descriptor];
    if (descriptor == AT_FDCWD) {
        sprintf(proc, "/proc/%d/cwd", request->pid);
    } else {
        sprintf(proc, "/proc/%d/fd/%d", request->pid, descriptor);
    }
    if (path[0] != '/') {
        readlink(proc, folder, PATH_MAX - 1);
    }
    sprintf(target, folder[0] && path[0] ? "%s/%s" : "%s%s", folder, path);
}

int main(int count, char **arguments) {
    check(count > 4, "usage");
    int log = open(arguments[1], O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
    int failing = atoi(arguments[2]), error = atoi(arguments[3]), seen = 0;
    char here[PATH_MAX], target[2 * PATH_MAX];
    check(log >= 0 && getcwd(here, sizeof here), arguments[1]);

    pthread_t thread;
    sem_init(&is_listening, 0, 0);
    check(pthread_create(&thread, NULL, run_program, arguments + 4) == 0, "pthread_create");
    sem_wait(&is_listening);

    for (;;) {
        struct seccomp_notif request = {0};
        if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &request) != 0) {
            continue; // The caller has been interrupted, or has ended.
        }
        const struct call *call = CALLS;
        while (call->number != request.data.nr) {
            call++;
        }
        find_target(&request, call, target);
        struct seccomp_notif_resp response = {.id = request.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
        if (strncmp(target, here, strlen(here)) == 0) {
            if (++seen == failing) {
                response = (struct seccomp_notif_resp){.id = request.id, .error = -error};
            } else if (strcmp(call->kind, "sync") == 0) {
                response = (struct seccomp_notif_resp){.id = request.id, .val = 0};
            }
            dprintf(log, "%s%d %s .%s\n", response.error ? "!" : "", request.pid, call->kind, target + strlen(here));
        }
        ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &response);
    }
}
