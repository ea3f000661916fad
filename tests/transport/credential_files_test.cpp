// What `listen` and `connect` make of credentials, before there is a peer.

#include <unistd.h>

#include <array>

#include "support/certificates.hpp"
#include "transport/fixture.hpp"

namespace rdmio::test {
namespace {

class credential_files : public transport_case {
 protected:
  /// Why both `listen` and `connect` refuse them.
  void expect_refusal(const std::string& query, std::string_view words,
                      const connection_options& options = {}) {
    const std::string url = "tcp://127.0.0.1:1" + query;
    const auto listening = listen(loop_, url, {.connection = options});
    const auto dialled = run(connect(loop_, url, {.connection = options}));
    EXPECT_FAILS(listening, errc::invalid_argument, words);
    EXPECT_FAILS(dialled, errc::invalid_argument, words);
    for (const error* each : {failure_of(listening), failure_of(dialled)}) {
      const std::string said = each != nullptr ? each->message() : "";
      EXPECT_FALSE(said.contains(digits_.substr(0, 8)) || said.contains(own_.key.substr(28, 8)))
          << said;
    }
  }

  std::string with_key(std::string_view contents) {
    return "?psk_file=" + folder_.write("psk", contents);
  }

  scratch_folder folder_;
  std::string digits_ = random_key().substr(0, 64);
  certified_key own_ = certify({});
};

TEST_F(credential_files, a_key_is_the_same_however_it_has_been_saved) {
  serve("tcp://127.0.0.1:0", {.connection = {.psk = digits_}});
  std::string upper = digits_;
  for (char& letter : upper) letter = static_cast<char>(std::toupper(letter));
  for (const std::string& text :
       {digits_, digits_ + '\n', digits_ + "\r\n", " " + digits_ + "\n\n", upper,
        "\xef\xbb\xbf" + digits_, digits_.substr(0, 60) + '\n' + digits_.substr(60)})
    EXPECT_TRUE(serves(listener_.address() + with_key(text))) << printable(text);
}

TEST_F(credential_files, a_listener_keeps_a_key_that_came_through_a_pipe) {
  std::array<int, 2> ends{};
  ASSERT_EQ(::pipe(ends.data()), 0);
  const descriptor reading(ends[0]);
  ASSERT_EQ(::write(descriptor(ends[1]).get(), digits_.data(), digits_.size()), 64);
  serve("tcp://127.0.0.1:0?psk_file=/dev/fd/" + std::to_string(ends[0]));
  EXPECT_TRUE(serves(listener_.address() + with_key(digits_)));
}

TEST_F(credential_files, a_bad_key_is_refused_and_never_shown) {
  expect_refusal(with_key(""), "too short");
  expect_refusal(with_key(digits_.substr(0, 62)), "too short to be safe: it has 62 digits");
  expect_refusal(with_key(digits_ + '0'), "an even number");
  expect_refusal(with_key(digits_ + std::string(450, '0')), "up to 512");
  expect_refusal(with_key(digits_ + "=="), "hexadecimal");
  expect_refusal("?psk_file=/dev/zero", "larger than 1 MiB");
  expect_refusal("?psk_file=" + folder_.path("absent"), "absent\": cannot read it: No such file");
  expect_refusal("?psk_file=" + folder_.path(""), "directory");
  expect_refusal("?psk_file=" + digits_, "the name of a file");
  expect_refusal("?psk=" + digits_, "no such option");
  expect_refusal("x?psk=" + digits_, "bad URL");
  for (const char* slip : {"&psk=", "?psk:", "?"}) expect_refusal(slip + digits_, "bad URL");
  expect_refusal("?psk_file=0x" + digits_, "psk_file");
  expect_refusal("", "the name of a file",
                 {.key_file = own_.key, .cert = own_.cert, .ca = own_.cert});
}

TEST_F(credential_files, options_that_would_leave_a_connection_open_are_refused) {
  expect_refusal("?psk_file=", "it is empty");
  expect_refusal("?ca_file=", "it is empty");
  expect_refusal("?encrypt=true", "needs credentials");
  expect_refusal("?server_name=db", "only a certificate", {.psk = digits_});
  expect_refusal("", "goes with none", {.psk = digits_, .ca = own_.cert});
  expect_refusal("", "is set too", {.psk_file = "a", .psk = digits_});
  expect_refusal("", "needs key_file", {.cert = own_.cert, .ca = own_.cert});
  expect_refusal("", "needs cert_file", {.key = own_.key});
  EXPECT_FAILS(listen(loop_, "tcp://127.0.0.1:0", {.connection = {.ca = own_.cert}}),
               errc::invalid_argument, "needs cert_file");
  EXPECT_FAILS(run(connect(loop_, "tcp://127.0.0.1:1",
                           {.connection = {.cert = own_.cert, .key = own_.key}})),
               errc::invalid_argument, "needs ca_file");
  EXPECT_FAILS(listen(loop_, "qpid://127.0.0.1:0?" + key_query()), errc::unsupported,
               "credentials");
  EXPECT_FAILS(dial("qpid://127.0.0.1:1?" + key_query()), errc::unsupported, "credentials");
  serve("tcp://127.0.0.1:0");
  EXPECT_FAILS(listener_.replace_credentials({.psk = digits_}), errc::invalid_argument);
}

TEST_F(credential_files, a_bad_certificate_or_private_key_is_refused) {
  const certified_key other = certify({});
  const std::string locked =
      "-----BEGIN ENCRYPTED PRIVATE KEY-----\nAAAA\n-----END ENCRYPTED PRIVATE KEY-----\n";
  const std::string cut = own_.cert.substr(0, 200);
  expect_refusal("", "does not match", {.cert = other.cert, .key = own_.key, .ca = own_.cert});
  expect_refusal("", "no private key", {.cert = own_.key, .key = own_.cert, .ca = own_.cert});
  expect_refusal("", "no certificate", {.cert = own_.key, .key = own_.key, .ca = own_.cert});
  expect_refusal("", "passphrase", {.cert = own_.cert, .key = locked, .ca = own_.cert});
  expect_refusal("", "damaged", {.cert = own_.cert, .key = own_.key, .ca = cut});
  expect_refusal("?ca_file=" + folder_.write("ca", ""), "no certificate",
                 {.cert = own_.cert, .key = own_.key});
}

TEST_F(credential_files, one_file_with_crlf_may_hold_a_key_and_its_certificate) {
  const certified_key rsa = certify({.uses_rsa = true});
  std::string text;
  for (const char letter : rsa.key + rsa.cert)
    text += letter == '\n' ? "\r\n"s : std::string(1, letter);
  const std::string file = folder_.write("both", text);
  serve("tcp://127.0.0.1:0?cert-file=" + file + "&KEY_FILE=" + file);
  const std::string port = listener_.address().substr(listener_.address().rfind(':'));
  EXPECT_TRUE(serves("tcp://localhost" + port + "?ca_file=" + file));
  EXPECT_TRUE(serves(listener_.address() + "?server_name=LOCALHOST.&ca_file=" + file));
  EXPECT_FAILS(dial(listener_.address() + "?server_name=.localhost&ca_file=" + file),
               errc::invalid_argument, "server_name");
}

}  // namespace
}  // namespace rdmio::test
