/* Lends two blocks and reads them back, through the C API.  Usage: engine_c [URL] */

#include <poll.h>
#include <rdmio/rdmio.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { blocks = 8, block_bytes = 4096 };

static void check(int code) {
  if (code == RDMIO_OK) return;
  fprintf(stderr, "%s\n", rdmio_last_error());
  exit(1);
}

int main(int argc, char** argv) {
  static char cache[blocks][block_bytes];
  const rdmio_region region = {cache, sizeof cache, 0};
  const int64_t lent[] = {6, 3}, wanted[] = {0, 1};
  rdmio_engine* engine;
  rdmio_listener* listener;
  rdmio_pool* pool;
  rdmio_lease* lease;
  rdmio_peer* peer;
  rdmio_queue* queue;
  rdmio_operation* operation;
  uint64_t tag;

  /* The owner. It would hand the address and the token to another process. */
  strcpy(cache[6], "hello");
  strcpy(cache[3], "from C");
  check(rdmio_engine_create(0, NULL, NULL, &engine));
  check(rdmio_listen(engine, argc > 1 ? argv[1] : "auto://127.0.0.1:0", &listener));
  check(rdmio_register(engine, &region, 1, block_bytes, &pool));
  check(rdmio_pool_lease(pool, lent, 2, RDMIO_READ, 30000, &lease));

  /* The reader blocks to connect, and waits for its read as an event loop would. */
  check(rdmio_connect(engine, rdmio_listener_address(listener), &operation));
  check(rdmio_wait(operation, 5000));
  check(rdmio_result_peer(operation, &peer));
  rdmio_operation_free(operation);

  check(rdmio_queue_create(&queue));
  check(rdmio_read(peer, pool, wanted, 2, rdmio_lease_token(lease), RDMIO_TOKEN_SIZE, &operation));
  check(rdmio_queue_watch(queue, operation, 1));
  while (rdmio_queue_pop(queue, &tag) == RDMIO_WOULD_BLOCK) {
    struct pollfd watched = {rdmio_queue_fd(queue), POLLIN, 0};
    poll(&watched, 1, -1);
  }
  check(rdmio_wait(operation, 0));
  rdmio_operation_free(operation);
  printf("%s %s over %s\n", cache[0], cache[1], rdmio_peer_transport(peer));

  /* The owner takes its blocks back. */
  check(rdmio_lease_revoke(lease, &operation));
  check(rdmio_wait(operation, RDMIO_FOREVER));
  rdmio_operation_free(operation);

  rdmio_queue_free(queue);
  rdmio_peer_free(peer);
  rdmio_lease_free(lease);
  rdmio_pool_free(pool);
  rdmio_listener_free(listener);
  rdmio_engine_free(engine);
  return 0;
}
