target_sources(rdmio PRIVATE
  connection_context.cpp connection_core.cpp connection_input.cpp connection_path.cpp
  control_outbox.cpp operations.cpp eager/message_queue.cpp eager/reassembly_budget.cpp
  eager/receive_account.cpp eager/receiver.cpp eager/receiver_large.cpp eager/sender.cpp
  eager/sender_announced.cpp eager/sender_order.cpp eager/sender_window.cpp eager/window_budget.cpp
  failover/failover.cpp failover/join_listener.cpp failover/path_search.cpp
  failover/failover_routes.cpp failover/join_route.cpp failover/route_table.cpp
  failover/route_trial.cpp failover/silence_watch.cpp connection_rails.cpp rails/rail.cpp
  rails/rail_dialler.cpp rails/rail_ledger.cpp rails/rail_set.cpp rails/stripe.cpp rails/striper.cpp
  gpu/gpu_receives.cpp gpu/gpu_ring.cpp gpu/gpu_sends.cpp gpu/gpu_staging.cpp gpu/staged_sink.cpp
  gpu/staged_source.cpp eager/receiver_gpu.cpp rma/requester_answers.cpp rma/responder_gpu.cpp
  rma/write_frames.cpp gpu/message_runs.cpp gpu/scatter_operation.cpp
  opening/handshake.cpp opening/listening.cpp opening/path_choice.cpp opening/route_order.cpp opening/route_race.cpp
  opening/settings.cpp
  rendezvous/rendezvous_receiver.cpp rendezvous/rendezvous_sender.cpp rma/atomic_claim.cpp
  rma/bulk_channel.cpp rma/bulk_transfers.cpp rma/mapped_transfer.cpp
  rma/atomics_test.cpp rma/exposed_windows.cpp rma/one_sided.cpp rma/peer_windows.cpp
  rma/requester.cpp rma/requester_failures.cpp rma/requester_frames.cpp rma/responder.cpp
  rma/transfer_job.cpp rma/user_transfer.cpp rma/window.cpp stats/stats_registry.cpp)
