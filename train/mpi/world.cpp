#include <cotan/engine/cuda/choice.hpp>
#include <cotan/engine/detail/cores.hpp>
#include <cotan/train/mpi.hpp>
#include <cstdlib>

#ifdef COTAN_WITH_MPI
#include <mpi.h>
#include <sched.h>

#include <iostream>
#include <thread>
#endif

namespace cotan {
namespace {

bool launched() {
  return std::ranges::any_of(std::array{"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "PMIX_RANK"},
                             [](const char* name) { return std::getenv(name) != nullptr; });
}

#ifdef COTAN_WITH_MPI

/// MPI's own handler ends the job if a call on the team's communicator fails, so those are not checked here.
class World {
 public:
  explicit World(bool running) : started_here_(!running) {
    if (started_here_) {
      MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &thread_level_);
    } else {
      MPI_Query_thread(&thread_level_);
    }
    require_allowed_thread();
    require(MPI_Comm_dup(MPI_COMM_WORLD, &all_) == MPI_SUCCESS, "MPI could not make a communicator for the team");
    MPI_Comm_set_errhandler(all_, MPI_ERRORS_ARE_FATAL);  // it has inherited the program's, which may just return
    MPI_Comm_rank(all_, &rank_);
    // MPI_Finalize deletes the attributes of MPI_COMM_SELF first, whoever calls it.
    const auto on_finalize = [](MPI_Comm, int, void* world, void*) {
      static_cast<World*>(world)->leave();
      return MPI_SUCCESS;
    };
    int key = 0;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_finalize, &key, nullptr);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, this);
  }
  World(const World&) = delete;
  World& operator=(const World&) = delete;
  ~World() {
    int ended = 0;
    MPI_Finalized(&ended);
    if (started_here_ && ended == 0) MPI_Finalize();
  }

  Team::Link link() {
    int ranks = 1;
    MPI_Comm_size(all_, &ranks);
    MPI_Comm host = MPI_COMM_NULL;
    MPI_Comm_split_type(all_, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    int rank_on_host = 0;
    MPI_Comm_rank(host, &rank_on_host);
    if constexpr (has_cuda) cuda::set_rank_on_host(rank_on_host);
    const int cores = share_of_cores(host);
    MPI_Comm_free(&host);
    return {rank_, ranks, cores, [this](void* elements, const Type& type) { sum(elements, type); }};
  }

 private:
  static constexpr Index leaving = -1;

  /// MPI may grant less than it is asked for, and a program that starts it may ask for less. cotan's workers never call
  /// MPI, so the level that a plain MPI_Init gives is taken as MPI_THREAD_FUNNELED.
  void require_allowed_thread() const {
    int is_main = 0;
    MPI_Is_thread_main(&is_main);
    require(is_main != 0 || thread_level_ >= MPI_THREAD_SERIALIZED,
            "only the thread that started MPI may use a team, since MPI has not granted MPI_THREAD_SERIALIZED");
  }

  /// Before each exchange the ranks say how much they bring, and at their exit that they leave. So none ever waits for
  /// one that has failed. Returns the lowest and the highest answer.
  std::pair<Index, Index> roll_call(Index answer) {
    std::array<Index, 2> extremes{-answer, answer};
    MPI_Allreduce(MPI_IN_PLACE, extremes.data(), 2, MPI_INT64_T, MPI_MAX, all_);
    broken_ = -extremes[0] != extremes[1];
    return {-extremes[0], extremes[1]};
  }

  void sum(void* elements, const Type& type) {
    require_allowed_thread();
    require(!broken_, "the job has failed");
    const auto [lowest, highest] = roll_call(type.size() * 8 + static_cast<Index>(type.dtype));
    require(lowest != leaving, "another rank has left the job");
    require(lowest == highest, "the ranks are out of step: rank ", rank_, " brings ", type,
            ", and another something else");
    MPI_Datatype element = type.dtype == DType::f32 ? MPI_FLOAT : MPI_DOUBLE;
    if (type.dtype == DType::i64) element = MPI_INT64_T;
    constexpr Index most = std::numeric_limits<int>::max();
    for (Index done = 0; done < type.size(); done += most) {
      MPI_Allreduce(MPI_IN_PLACE, static_cast<std::byte*>(elements) + done * size_of(type.dtype),
                    static_cast<int>(std::min(most, type.size() - done)), element, MPI_SUM, all_);
    }
  }

  void leave() {
    if (!broken_) roll_call(leaving);
    if (!broken_) return;
    std::cout.flush();
    MPI_Abort(all_, 1);
  }

  /// The cores that the ranks of this host may use between them, over the count of those ranks. Likewise each quota.
  static int share_of_cores(MPI_Comm host) {
    int neighbours = 1;
    MPI_Comm_size(host, &neighbours);
#ifdef __linux__
    cpu_set_t allowed{};
    sched_getaffinity(0, sizeof allowed, &allowed);
    MPI_Allreduce(MPI_IN_PLACE, &allowed, sizeof allowed, MPI_BYTE, MPI_BOR, host);
    const int cores = CPU_COUNT(&allowed);
#else
    const int cores = static_cast<int>(std::thread::hardware_concurrency());
#endif
    constexpr int most_groups = 32;
    std::vector<std::uint64_t> own;
    for (const detail_::Quota& quota : detail_::cpu_quotas()) own.push_back(quota.group);
    own.resize(most_groups);
    std::vector<std::uint64_t> members(own.size() * neighbours);
    MPI_Allgather(own.data(), most_groups, MPI_UINT64_T, members.data(), most_groups, MPI_UINT64_T, host);
    return std::clamp(cores / neighbours, 1, detail_::quota_of_cores("/", members).value_or(std::max(cores, 1)));
  }

  bool started_here_;
  int thread_level_ = MPI_THREAD_SINGLE;
  MPI_Comm all_ = MPI_COMM_NULL;
  int rank_ = 0;
  bool broken_ = false;
};

#endif

}  // namespace

Team mpi_world() {
#ifdef COTAN_WITH_MPI
  int running = 0;
  MPI_Initialized(&running);
  if (running == 0 && !launched()) return {};
  static World world(running != 0);
  static const Team team(world.link());
  return team;
#else
  require(!launched(), "an MPI launcher started this program, but cotan was built without MPI");
  return {};
#endif
}

}  // namespace cotan
