/* A stand-in for libnvidia-ml.so.1, with the signatures, layouts and return codes of NVIDIA's nvml.h.
 *
 * Every call reads the file that NVML_STATE names, so a test can change the hardware while it runs.
 * Each line is a key, then a space and its value if it has one. A reading with no line is not supported.
 *
 *   init CODE         nvmlInit fails with this code      hang            nvmlInit blocks while this line is there
 *   count N           the number of cards                C.error CODE    every call on card C fails with this code
 *   C.hang            readings of C block                C.mig           C is in MIG mode; instance I has keys C.I.*
 *   C.uuid, C.name    text                               C.utilisation, C.temperature, C.power, C.limit, C.minor   numbers
 *   C.memory USED TOTAL                                  C.processes PID BYTES PID BYTES ...
 *   C.level.D LEVEL   the common ancestor of cards C and D   C.nvlink.D      an NVLink joins them; both for C < D
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SUCCESS = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, VERSION_MISMATCH = 25 };
enum { LINE = 1024, INSTANCES = 7 };

/* A handle is 256 * (card + 1), plus instance + 1 for a MIG instance. */
typedef struct nvmlDevice_st *Device;
typedef struct { unsigned gpu, memory; } Utilization;
typedef struct { unsigned version; unsigned long long total, reserved, free, used; } Memory;
typedef struct { unsigned pid; unsigned long long memory; unsigned gpu_instance, compute_instance; } Process;

/* Copies the value on the last line with this key, and says whether there is one. */
static int lookup(const char *key, char *value) {
    FILE *file = fopen(getenv("NVML_STATE"), "re");
    char line[LINE];
    size_t length = strlen(key);
    int found = 0;
    while (file && fgets(line, sizeof line, file)) {
        line[strcspn(line, "\n")] = 0;
        if (strncmp(line, key, length) == 0 && (line[length] == ' ' || line[length] == 0)) {
            strcpy(value, line + length + (line[length] == ' '));
            found = 1;
        }
    }
    if (file) fclose(file);
    return found;
}

static int has(Device device, const char *name, char *value) {
    int card = (int)((uintptr_t)device / 256) - 1, instance = (int)((uintptr_t)device % 256) - 1;
    char key[64];
    if (instance < 0) snprintf(key, sizeof key, "%d.%s", card, name);
    else snprintf(key, sizeof key, "%d.%d.%s", card, instance, name);
    return lookup(key, value);
}

static int query(Device device, const char *name, char *value) {
    if (has(device, "error", value)) return atoi(value);
    return has(device, name, value) ? SUCCESS : NOT_SUPPORTED;
}

static int number(Device device, const char *name, unsigned *out) {
    char value[LINE];
    while (has(device, "hang", value)) usleep(20000);
    int code = query(device, name, value);
    if (code == SUCCESS) *out = (unsigned)strtoul(value, NULL, 10);
    return code;
}

static int text(Device device, const char *name, char *out, unsigned size) {
    char value[LINE];
    int code = query(device, name, value);
    if (code != SUCCESS) return code;
    if (strlen(value) >= size) return INSUFFICIENT_SIZE;
    strcpy(out, value);
    return SUCCESS;
}

int nvmlInit_v2(void) {
    char value[LINE];
    while (lookup("hang", value)) usleep(20000);
    return lookup("init", value) ? atoi(value) : SUCCESS;
}

int nvmlShutdown(void) { return SUCCESS; }

int nvmlDeviceGetCount_v2(unsigned *count) {
    char value[LINE];
    *count = lookup("count", value) ? (unsigned)atoi(value) : 0;
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device *device) {
    char value[LINE];
    unsigned count;
    nvmlDeviceGetCount_v2(&count);
    if (index >= count) return INVALID_ARGUMENT;
    *device = (Device)(uintptr_t)(256 * (index + 1));
    return has(*device, "error", value) ? atoi(value) : SUCCESS;
}

int nvmlDeviceGetMigMode(Device device, unsigned *current, unsigned *pending) {
    char value[LINE];
    *current = *pending = 1;
    return query(device, "mig", value);
}

int nvmlDeviceGetMaxMigDeviceCount(Device device, unsigned *count) {
    char value[LINE];
    *count = has(device, "mig", value) ? INSTANCES : 0;
    return SUCCESS;
}

int nvmlDeviceGetMigDeviceHandleByIndex(Device device, unsigned index, Device *instance) {
    char value[LINE];
    *instance = (Device)((uintptr_t)device + index + 1);
    return has(*instance, "uuid", value) ? SUCCESS : NOT_FOUND;
}

int nvmlDeviceGetUUID(Device device, char *out, unsigned size) { return text(device, "uuid", out, size); }
int nvmlDeviceGetName(Device device, char *out, unsigned size) { return text(device, "name", out, size); }
int nvmlDeviceGetMinorNumber(Device device, unsigned *minor) { return number(device, "minor", minor); }
int nvmlDeviceGetPowerUsage(Device device, unsigned *milliwatts) { return number(device, "power", milliwatts); }
int nvmlDeviceGetEnforcedPowerLimit(Device device, unsigned *milliwatts) { return number(device, "limit", milliwatts); }

int nvmlDeviceGetTemperature(Device device, int sensor, unsigned *degrees) {
    return sensor == 0 ? number(device, "temperature", degrees) : INVALID_ARGUMENT;
}

static int between(Device one, Device other, const char *name, char *value) {
    char key[32];
    snprintf(key, sizeof key, "%s.%d", name, (int)((uintptr_t)(one < other ? other : one) / 256) - 1);
    return query(one < other ? one : other, key, value);
}

int nvmlDeviceGetTopologyCommonAncestor(Device one, Device other, unsigned *level) {
    char value[LINE];
    int code = between(one, other, "level", value);
    if (code == SUCCESS) *level = (unsigned)atoi(value);
    return code;
}

int nvmlDeviceGetP2PStatus(Device one, Device other, unsigned capability, unsigned *status) {
    enum { NVLINK = 2, STATUS_OK = 0, STATUS_NOT_SUPPORTED = 5 };
    char value[LINE];
    *status = capability == NVLINK && between(one, other, "nvlink", value) == SUCCESS ? STATUS_OK : STATUS_NOT_SUPPORTED;
    return SUCCESS;
}

int nvmlDeviceGetUtilizationRates(Device device, Utilization *rates) {
    rates->memory = 0;
    return number(device, "utilisation", &rates->gpu);
}

int nvmlDeviceGetMemoryInfo_v2(Device device, Memory *memory) {
    char value[LINE];
    if (memory->version != (sizeof *memory | 2u << 24)) return VERSION_MISMATCH;
    int code = query(device, "memory", value);
    if (code != SUCCESS) return code;
    sscanf(value, "%llu %llu", &memory->used, &memory->total);
    memory->reserved = 0;
    memory->free = memory->total - memory->used;
    return SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses_v3(Device device, unsigned *count, Process *processes) {
    char value[LINE];
    int code = query(device, "processes", value), length;
    if (code != SUCCESS) return code;
    unsigned room = *count;
    Process process = {0, 0, 0xFFFFFFFF, 0xFFFFFFFF};
    *count = 0;
    for (char *rest = value; sscanf(rest, "%u %llu%n", &process.pid, &process.memory, &length) == 2; rest += length) {
        if (*count < room) processes[*count] = process;
        ++*count;
    }
    return *count > room ? INSUFFICIENT_SIZE : SUCCESS;
}
