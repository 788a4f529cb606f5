// A link for real TCP: passes packets between two TUN devices, which it makes.
//
//     link DEVICE DEVICE BITS_PER_SECOND ROUND_TRIP_MS LOSS
//
// Each way it drops the share LOSS at random, queues one round trip's worth at the rate, and
// delays by half the round trip. It prints a line when the devices exist, and ends with its input.

#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/if.h>
#include <linux/if_tun.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

enum { MTU = 1500, SLOTS = 1 << 15 };

struct packet {
    double due;
    ssize_t size;
    char bytes[MTU];
};

struct way {
    int from, to;
    // When all that is queued will have been sent.
    double free_at;
    size_t first, count;
    struct packet packets[SLOTS];
};

static struct way ways[2];
static double rate, round_trip, loss;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static int make_device(const char *name) {
    struct ifreq request = {.ifr_flags = IFF_TUN | IFF_NO_PI};
    strncpy(request.ifr_name, name, IFNAMSIZ - 1);
    int device = open("/dev/net/tun", O_RDWR | O_NONBLOCK);
    if (device < 0 || ioctl(device, TUNSETIFF, &request) < 0) {
        perror(name);
        exit(1);
    }
    return device;
}

static void take(struct way *way, double time) {
    while (way->count < SLOTS) {
        struct packet *packet = &way->packets[(way->first + way->count) % SLOTS];
        packet->size = read(way->from, packet->bytes, MTU);
        if (packet->size <= 0) return;
        if (drand48() < loss || way->free_at > time + round_trip) continue;
        if (way->free_at < time) way->free_at = time;
        way->free_at += packet->size * 8 / rate;
        packet->due = way->free_at + round_trip / 2;
        way->count++;
    }
}

static void deliver(struct way *way, double time) {
    while (way->count > 0 && way->packets[way->first].due <= time) {
        struct packet *packet = &way->packets[way->first];
        // A device that is down loses the packet.
        (void)!write(way->to, packet->bytes, packet->size);
        way->first = (way->first + 1) % SLOTS;
        way->count--;
    }
}

int main(int count, char **args) {
    if (count != 6) return 2;
    ways[0].from = ways[1].to = make_device(args[1]);
    ways[1].from = ways[0].to = make_device(args[2]);
    rate = atof(args[3]);
    round_trip = atof(args[4]) / 1000;
    loss = atof(args[5]);
    srand48(getpid());
    puts("ready");
    fflush(stdout);

    // Waking once for each packet would take a core from the programs that are measured.
    struct timespec step = {.tv_nsec = 400000};
    struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
    while (ppoll(&input, 1, &step, NULL) <= 0) {
        for (int side = 0; side < 2; side++) deliver(&ways[side], now());
        for (int side = 0; side < 2; side++) take(&ways[side], now());
    }
    return 0;
}
