#include <gtest/gtest.h>

#include <rdmio/stats.hpp>

namespace rdmio {
namespace {

TEST(prometheus_text, groups_the_samples_of_a_metric_under_one_heading) {
  const std::string text =
      prometheus_text()
          .add(loop_stats{.traffic = {.bytes_sent = 5}}, {{"loop", "0"}})
          .add(connection_stats{.bytes_sent = UINT64_MAX})
          .add(loop_stats{.traffic = {}, .open_connections = 2}, {{"loop", "1"}, {"role", "disk"}})
          .str();
  EXPECT_TRUE(
      text.contains("# HELP rdmio_bytes_sent_total Bytes of messages sent.\n"
                    "# TYPE rdmio_bytes_sent_total counter\n"
                    "rdmio_bytes_sent_total{loop=\"0\"} 5\n"
                    "rdmio_bytes_sent_total{loop=\"1\",role=\"disk\"} 0\n"))
      << text;
  EXPECT_TRUE(text.contains("# TYPE rdmio_open_connections gauge\n"));
  EXPECT_TRUE(text.contains("rdmio_open_connections{loop=\"1\",role=\"disk\"} 2\n"));
  EXPECT_TRUE(text.contains("\nrdmio_connection_bytes_sent_total 18446744073709551615\n"));
}

TEST(prometheus_text, a_peers_text_cannot_break_out_of_a_label) {
  const std::string text =
      prometheus_text().add(connection_stats{}, {{"greeting", "a\"} 1\nb\xff"}}).str();
  EXPECT_TRUE(text.contains(R"({greeting="a\"} 1\\x0ab\\xff"} 0)")) << text;
}

TEST(prometheus_text, refuses_a_label_name_that_prometheus_would) {
  for (const char* name : {"", "1st", "a-b", "__name__"})
    EXPECT_THROW(prometheus_text().add(loop_stats{}, {{name, "x"}}), std::invalid_argument);
  EXPECT_THROW(prometheus_text().add(loop_stats{}, {{"a", "1"}, {"a", "2"}}),
               std::invalid_argument);
}

TEST(prometheus_text, takes_labels_that_are_built_at_run_time) {
  prometheus_text::labels about;
  for (const int shard : {1, 2}) about.emplace_back("shard" + std::to_string(shard), "x");
  EXPECT_TRUE(
      prometheus_text().add(loop_stats{}, about).str().contains(R"({shard1="x",shard2="x"})"));
}

}  // namespace
}  // namespace rdmio
