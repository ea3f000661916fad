// `keygen`, the doctor's checks of credentials, and the other commands with them.

#include <sys/stat.h>

#include "cli/fixture.hpp"
#include "support/certificates.hpp"

namespace rdmio::test {
namespace {

class command_credentials : public testing::Test {
 protected:
  scratch_folder folder_;
};

TEST_F(command_credentials, keygen_writes_a_new_private_file_and_never_replaces_one) {
  const std::string file = folder_.path("key");
  EXPECT_TRUE(succeeded(run(shell(R"(umask 0; "$0" keygen "$1")", {file}))));
  const std::string key = contents_of(open_file(file.c_str(), 0));
  EXPECT_EQ(key.find_first_not_of("0123456789abcdef"), 64U);
  EXPECT_EQ(key.substr(64), "\n");
  struct stat status{};
  ASSERT_EQ(::stat(file.c_str(), &status), 0);
  EXPECT_EQ(status.st_mode & 0777, 0600U);

  EXPECT_TRUE(failed(run(rdmio({"keygen", file})), "exists"));
  EXPECT_EQ(contents_of(open_file(file.c_str(), 0)), key);
  EXPECT_TRUE(succeeded(run(rdmio({"keygen", file + '2'}))));
  EXPECT_NE(contents_of(open_file((file + '2').c_str(), 0)), key);
}

TEST_F(command_credentials, each_client_takes_them_in_its_url) {
  const server host("auto://127.0.0.1:0?" + key_query());
  const std::string url = host.url() + '?' + key_query();
  EXPECT_TRUE(succeeded(run(rdmio({"ping", url, "--size", "1M"})), "encrypted"));
  EXPECT_TRUE(succeeded(run(rdmio({"bench", "rpc", url, "--seconds", "0.05"}))));
  EXPECT_TRUE(succeeded(run(rdmio({"verify", url + "&transports=shm", "--size", "1M", "--seconds",
                                   "0.05", "--report", folder_.path("report")}))));
  EXPECT_TRUE(succeeded(run(rdmio({"doctor", url})), "holds a key of 256 bits"));
  EXPECT_TRUE(failed(run(rdmio({"ping", host.url()})), "demands credentials"));
}

TEST_F(command_credentials, the_doctor_checks_their_files) {
  const auto examine = [](const std::string& query) {
    return run(rdmio({"doctor", "--listen", "tcp://:7471?" + query}));
  };
  const auto finds = [&](const std::string& query, std::string_view words) {
    const outcome ended = examine(query);
    EXPECT_EQ(ended.status, 1) << ended;
    EXPECT_TRUE(ended.out.contains(words)) << ended;
  };
  finds("psk_file=" + folder_.write("short", "abcd\n"), "too short");
  const certified_key expired = certify({.ends = std::chrono::hours(-1)});
  const std::string cert = "cert_file=" + folder_.write("cert", expired.cert);
  finds(cert + "&key_file=" + folder_.write("key", expired.key), "has expired");
  finds(cert + "&key_file=" + folder_.write("key", certify({}).key), "does not match");

  const std::string shared = folder_.write("shared", random_key());
  ASSERT_EQ(::chmod(shared.c_str(), 0644), 0);
  EXPECT_TRUE(succeeded(examine("psk_file=" + shared), "chmod 600"));
  EXPECT_TRUE(succeeded(examine(certificate_query()), "matches its certificate"));
}

}  // namespace
}  // namespace rdmio::test
