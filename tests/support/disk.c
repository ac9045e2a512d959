// Preloaded into a recorder, this makes the folder $DISK/data fill up or stall, and notes what a power cut would spare.
//
//   $DISK/full      while this exists, writes are torn and then fail
//   $DISK/stalled   while this exists, writes and syncs wait
//   $DISK/slow      while this exists, each sync takes 1.1 s
//   $DISK/journal   gets "size INODE BYTES" for each synced file, and "name INODE PATH" for all in a synced folder

#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static const char *in_disk(const char *name, char path[PATH_MAX]) {
    snprintf(path, PATH_MAX, "%s/%s", getenv("DISK"), name);
    return path;
}

static bool is_set(const char *flag) {
    char path[PATH_MAX];
    return access(in_disk(flag, path), F_OK) == 0;
}

// Finds the file's path, and waits out a stall if it is on the disk.
static bool is_on_disk(int file, char path[PATH_MAX]) {
    char link[32], data[PATH_MAX];
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    ssize_t length = readlink(link, path, PATH_MAX - 1);
    path[length < 0 ? 0 : length] = 0;
    in_disk("data", data);
    if (strncmp(path, data, strlen(data)) != 0) return false;
    while (is_set("stalled")) usleep(5000);
    return true;
}

ssize_t write(int file, const void *bytes, size_t count) {
    char path[PATH_MAX];
    if (is_on_disk(file, path) && is_set("full")) {
        if (count < 64) return errno = ENOSPC, -1;
        count /= 2;
    }
    return syscall(SYS_write, file, bytes, count);
}

// A sync vouches only for what was there before it, and only once it has returned.
static int noted(long call, int file) {
    char path[PATH_MAX], *lines;
    size_t length;
    struct stat state;
    if (!is_on_disk(file, path) || fstat(file, &state) != 0) return syscall(call, file);
    FILE *text = open_memstream(&lines, &length);
    DIR *folder = opendir(path);
    if (folder) {
        for (struct dirent *entry; (entry = readdir(folder));)
            if (fstatat(file, entry->d_name, &state, 0) == 0)
                fprintf(text, "name %ju %s/%s\n", state.st_ino, path, entry->d_name);
        closedir(folder);
    } else {
        fprintf(text, "size %ju %jd\n", state.st_ino, state.st_size);
    }
    fclose(text);
    if (is_set("slow")) usleep(1100000);
    int outcome = syscall(call, file);
    if (outcome == 0) {
        int journal = open(in_disk("journal", path), O_WRONLY | O_APPEND | O_CREAT, 0666);
        syscall(SYS_write, journal, lines, length);
        close(journal);
    }
    free(lines);
    return outcome;
}

int fsync(int file) { return noted(SYS_fsync, file); }

int fdatasync(int file) { return noted(SYS_fdatasync, file); }
