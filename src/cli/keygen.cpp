#include <fcntl.h>
#include <openssl/crypto.h>
#include <openssl/rand.h>
#include <sys/stat.h>

#include <array>

#include "base/descriptor.hpp"
#include "base/failure.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"

namespace rdmio::cli {

result<void> run(const keygen_settings& settings) {
  std::array<unsigned char, 32> key{};
  std::array<char, 2 * key.size() + 1> line{};
  if (RAND_priv_bytes(key.data(), key.size()) != 1 ||
      OPENSSL_buf2hexstr_ex(line.data(), line.size(), nullptr, key.data(), key.size(), '\0') != 1)
    return detail::failure(errc::io_error, "OpenSSL has no random bytes");
  const std::string text = detail::lower_case(line.data()) + '\n';

  const std::string doing = "cannot write a key to " + detail::quote(settings.file);
  // A file that exists may hold a key in use, or be open to others.
  const detail::descriptor file(
      ::open(settings.file.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (!file) return detail::system_failure(doing);
  errno = ENOSPC;
  if (::write(file.get(), text.data(), text.size()) == std::ssize(text) && ::fsync(file.get()) == 0)
    return {};
  const auto failed = detail::system_failure(doing);
  ::unlink(settings.file.c_str());
  return failed;
}

}  // namespace rdmio::cli
